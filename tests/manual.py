"""Following a page of the docs, as its reader would.

A block that starts with a comment naming a file is saved under that name. Other
`python` blocks are run, as are `sh` blocks. A `console` block is only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT, write


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def follow(page, folder):
    """Returns what each step printed."""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    runners = {"python": [sys.executable, "-c"], "sh": ["bash", "-e", "-c"]}
    printed = []
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.\w+)\n", text):
            write(folder, {named[1]: text})
        elif language in runners:
            command = [*runners[language], text]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
            printed.append(done.stdout)
    return printed
