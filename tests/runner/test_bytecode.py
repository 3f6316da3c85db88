import subprocess
import sys

from support import write

CODE = """
import site, sys
from kapso_cost.runner import server
site.getsitepackages = lambda: [sys.argv[1]]
sys.path += sys.argv[1:]
sys.dont_write_bytecode, sys.pycache_prefix = False, None
server.limit_bytecode()
import library, costs
"""


def test_an_installed_package_is_compiled_once_and_no_other_module_leaves_a_file(tmp_path):
    write(tmp_path, {"site/library.py": "", "site-of-ours/costs.py": ""})
    folders = [tmp_path / "site", tmp_path / "site-of-ours"]
    subprocess.run([sys.executable, "-c", CODE, *folders], check=True)
    assert [path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")] == ["library"]
