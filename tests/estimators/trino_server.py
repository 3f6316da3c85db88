"""A real Trino of the tests' own, on the loopback interface."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools/trino"

_SETTINGS = {
    "config.properties": """
        coordinator=true
        node-scheduler.include-coordinator=true
        http-server.http.port={port}
        discovery.uri=http://127.0.0.1:{port}
        plugin.dir={folder}/plugin
    """,
    # Hive keeps statistics for columns, and memory only counts rows.
    "catalog/hive.properties": """
        connector.name=hive
        hive.metastore=file
        hive.metastore.catalog.dir=file://{folder}/hive
        hive.security=allow-all
    """,
    "catalog/memory.properties": "connector.name=memory",
}
_JAVA_OPTIONS = """
    -Xmx3G -XX:+UseSerialGC -XX:TieredStopAtLevel=1
    -Djdk.attach.allowAttachSelf=true -Dconfig=etc/config.properties
    -Dnode.environment=test -Dnode.bind-ip=127.0.0.1 -Dnode.internal-address=127.0.0.1
"""


@contextlib.contextmanager
def running_trino():
    """Install conda-forge's build unless it is there, and start it. Yields its port and its id."""
    if not (server := TOOLS / "opt/trino-server").exists():
        create = ["micromamba", "create", "-qy", "-p", TOOLS, "-c", "conda-forge"]
        subprocess.run([*create, "trino-server=434"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        os.makedirs(f"{folder}/etc/catalog")
        os.makedirs(f"{folder}/plugin")
        for name, text in _SETTINGS.items():
            Path(folder, "etc", name).write_text(text.format(port=port, folder=folder))
        for plugin in ("hive", "memory"):  # to load them all takes minutes
            Path(folder, "plugin", plugin).symlink_to(server / "plugin" / plugin)
        java = [TOOLS / "bin/java", "-cp", server / "lib/*", *_JAVA_OPTIONS.split()]
        command = [*java, "io.trino.server.TrinoServer"]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            try:
                while not _is_ready(port):
                    if process.poll() is not None:
                        raise RuntimeError(Path(log.name).read_text()[-3000:])
                    time.sleep(0.5)
                yield port, process.pid
            finally:
                process.kill()


def _is_ready(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}/v1/info") as reply:
        return not json.load(reply)["starting"]
    return False
