"""The program that runs dbt: one process for each project, forked once dbt is imported.

Each waits to be told a folder, and lets dbt parse it and start its own `run` or `build` task. In
the place of the task's queue, it then runs whichever node the estimator names.
"""

import gc
import importlib.util
import os
import pkgutil
import re
import site
import sys
import threading
import types
from collections.abc import Callable

from kapso_cost.estimators.dbt.adapters import NAMES
from kapso_cost.estimators.dbt.in_dbt import shortcuts
from kapso_cost.estimators.dbt.in_dbt.channel import Channel
from kapso_cost.estimators.dbt.in_dbt.confining import confine

# Each is spelled out, as the project's `flags` or a DBT_ variable could say otherwise.
_FLAGS = [
    *("--no-defer", "--no-fail-fast", "--no-write-json", "--no-send-anonymous-usage-stats"),
    *("--log-level=none", "--log-level-file=none", "--no-use-colors", "--no-print"),
    "--no-version-check",  # the project may ask for dbt 2, which its users run beside ours
]
_FLAGS_SINCE_1_12 = ["--no-use-v2-parser", "--no-hints-enabled"]
_RUN_FLAGS = ["--single-threaded", "--partial-parse", "--no-empty"]
# Other complaints about a profile can quote it, password and all.
_SAFE_TO_SHOW = re.compile(
    r"(Could not find (profile named|adapter type)|Env var required|The profile '.*' does not).*"
)


def main() -> None:
    gc.set_threshold(200_000, 50, 100)  # nearly all that dbt allocates lives to the end
    os.dup2(2, 1)
    adapter, *descriptors = sys.argv[1:]
    problem = _import_dbt(adapter)
    gc.freeze()
    for descriptor in descriptors:
        if not os.fork():
            for other in set(descriptors) - {descriptor}:
                os.close(int(other))
            _exit_after(_serve, Channel(int(descriptor)), problem)
    for descriptor in descriptors:
        os.close(int(descriptor))
    for _ in descriptors:
        os.wait()
    os._exit(0)


def _exit_after(function: Callable[..., None], *arguments: object) -> None:
    try:
        function(*arguments)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)  # or the exit would spend a second on collecting garbage


def _import_dbt(adapter: str) -> str:
    """Returns what stands in the way, if anything does."""
    import dbt.mp_context
    from dbt.version import __version__ as version

    if version.startswith("1.12."):
        import dotenv

        dotenv.load_dotenv = lambda *_, **__: False  # we have the caller's, and want no other
        _FLAGS.extend(_FLAGS_SINCE_1_12)
    # One thread does all the work. dbt's own locks need /dev/shm, and a process to track them.
    dbt.mp_context._MP_CONTEXT = types.SimpleNamespace(Lock=threading.Lock, RLock=threading.RLock)
    shortcuts.before_import()
    for name in ("dbt.cli.main", "dbt.task.build", f"{__package__}.rehearser"):
        importlib.import_module(name)
    shortcuts.after_import()
    _load_only_installed_plugins()
    try:
        importlib.import_module(f"dbt.adapters.{adapter}" if adapter in NAMES else "dbt")
    except ModuleNotFoundError:
        return f"dbt's adapter is missing; install dbt-{adapter}"
    return ""


def _load_only_installed_plugins() -> None:
    """dbt would import each dbt_*.py on the path, and a user's script may have such a name."""
    from dbt.plugins.manager import PluginManager

    found = pkgutil.iter_modules([*site.getsitepackages(), site.getusersitepackages()])
    names = [module.name for module in found if module.name.startswith("dbt_")]
    modules = {n: importlib.import_module(n) for n in names if importlib.util.find_spec(n)}
    PluginManager.get_prefixed_modules = lambda: modules


def _serve(channel: Channel, problem: str) -> None:
    from dbt.cli.main import dbtRunner

    from kapso_cost.estimators.dbt.in_dbt.rehearser import take_over

    while True:
        command, arguments, settings, writable = channel.receive()
        confine(writable)
        if problem:
            channel.send("failed", problem, True)
            continue
        if command != "deps":
            take_over(channel, settings)
            arguments += _RUN_FLAGS
        outcome = dbtRunner().invoke([command, *_FLAGS, *arguments])
        if outcome.success:
            channel.send("done", None)
        else:
            channel.send("failed", *_explain(outcome.exception))


def _explain(error: BaseException | None) -> tuple[str, bool]:
    """A message, and whether the fault is in the caller's setup and not in the project."""
    message = " ".join(str(error).split())
    if type(error).__name__ != "DbtProfileError" and "profiles.yml" not in message:
        return message, "Env var required" in message or isinstance(error, NotImplementedError)
    if safe := _SAFE_TO_SHOW.search(message):
        return safe[0], True
    return "the profile is not valid; `dbt debug` says why, in words that may quote a secret", True
