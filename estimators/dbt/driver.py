"""A program that compiles dbt projects through dbt's runner, with no connection to any warehouse.

A model's Jinja can reach the warehouse only through its thread's connection. `--no-introspect`
opens none for it, and `--no-populate-cache` leaves none behind that it could inherit. The price
is that `is_incremental()` cannot look, so we are told the answer and write it into the manifest.

It reads a line of JSON for each request, and answers in one. It is a process of its own because
dbt changes folder and keeps global state.
"""

import gc
import json
import os
import re
import sys
from typing import Any

# Each is spelled out, as the project's `flags` or a DBT_ variable could say otherwise.
_FLAGS = [
    *("--no-populate-cache", "--no-single-threaded", "--no-defer", "--no-fail-fast"),
    *("--no-partial-parse", "--no-write-json", "--no-send-anonymous-usage-stats"),
    *("--log-level=none", "--log-level-file=none", "--no-use-colors"),
]
_LIST = ["--resource-type=model", "--output=json", "--output-keys=unique_id"]
_COMPILE = [
    *("--no-introspect", "--no-inject-ephemeral-ctes", "--no-empty", "--threads=1"),
    *("--select", "resource_type:model", "resource_type:operation"),
]
_IS_INCREMENTAL = (
    "{%% macro is_incremental() %%}{{ return(model.unique_id in %s) }}{%% endmacro %%}"
)
_BREAK = "\n--kapso-cost-break\n"
# Other complaints about a profile can quote it, password and all.
_SAFE_TO_SHOW = re.compile(
    r"(Could not find (profile named|adapter type)|Env var required|The profile '.*' does not).*"
)


class Failure(Exception):
    """Its arguments are a message, and the node that failed, if one did."""


class Driver:
    def __init__(self, options: list[str]) -> None:
        self._options = options
        self._manifests: dict[str, Any] = {}  # by the project's folder
        self._templates: dict[str, dict[str, str]] = {}

    def parse(self, folder: str) -> dict[str, Any]:
        manifest = self._manifests[folder] = self._invoke(folder, "parse")
        nodes = {
            key: node
            for key, node in manifest.nodes.items()
            if node.resource_type in ("model", "operation") and not node.is_external_node
        }
        self._templates[folder] = {key: _with_hooks(node) for key, node in nodes.items()}
        own = _own_materializations(manifest)
        return {
            "name": manifest.metadata.project_name,
            "adapter": manifest.metadata.adapter_type,
            "dbt_version": manifest.metadata.dbt_version,
            "nodes": {key: _describe(node, own) for key, node in nodes.items()},
        }

    def select(self, folder: str, select: list[str]) -> list[str]:
        listed = self._invoke(folder, "ls", *_LIST, *(["--select", *select] if select else []))
        return [json.loads(line)["unique_id"] for line in listed]

    def compile(
        self, folder: str, wanted: list[str], next_runs: list[str], full_refresh: bool
    ) -> dict[str, list[str]]:
        manifest = self._manifests[folder]
        manifest.macros["macro.dbt.is_incremental"].macro_sql = _IS_INCREMENTAL % next_runs
        for key, template in self._templates[folder].items():
            manifest.nodes[key].raw_code = template if key in wanted else ""
        self._invoke(folder, "compile", *_COMPILE, *(["--full-refresh"] if full_refresh else []))
        return {key: manifest.nodes[key].compiled_code.split(_BREAK) for key in wanted}

    def _invoke(self, folder: str, command: str, *args: str) -> Any:
        from dbt.cli.main import dbtRunner

        failed = []

        def watch(event: Any) -> None:
            if event.info.name == "NodeFinished" and event.data.node_info.node_status == "error":
                failed.append(event.data.node_info.unique_id)

        runner = dbtRunner(self._manifests.get(folder), callbacks=[watch])
        outcome = runner.invoke([command, *_FLAGS, *self._options, "--project-dir", folder, *args])
        if not outcome.success:
            raise Failure(_explain(outcome.exception), failed[0] if failed else None)
        return outcome.result


def _own_materializations(manifest: Any) -> set[str]:
    """Those that the project defines, which may have the name of one of dbt's."""
    pattern = rf"macro\.{manifest.metadata.project_name}\.materialization_(\w+)_(default|%s)"
    found = map(re.compile(pattern % manifest.metadata.adapter_type).fullmatch, manifest.macros)
    return {match[1] for match in found if match}


def _describe(node: Any, own_materializations: set[str]) -> dict[str, Any]:
    keys = ("unique_key", "incremental_strategy", "full_refresh", "indexes")
    kind = node.config.materialized
    return {
        **{key: node.config.get(key) for key in keys},
        "materialized": f"the project's own {kind}" if kind in own_materializations else kind,
        "layout": repr([node.config.get(key) for key in ("partition_by", "cluster_by")]),
        "relation": node.relation_name or f"__dbt__cte__{node.identifier}",
        "parents": node.depends_on.nodes,
        "language": node.language,
        "tags": node.tags,
    }


def _with_hooks(node: Any) -> str:
    """`dbt compile` renders no hook, so they are added to the model's own code."""
    before = [*(hook.sql for hook in node.config.pre_hook), node.config.get("sql_header") or ""]
    after = [hook.sql for hook in node.config.post_hook]
    per_run = ["{{ invocation_id }}", "{{ run_started_at }}"]
    parts = ["\n;".join(before), node.raw_code, "\n;".join(after), *per_run]
    return f"{{{{ {_BREAK!r} }}}}".join(parts)  # an expression, which `-%}` cannot trim


def _explain(error: BaseException | None) -> str:
    message = " ".join(str(error).split())
    if type(error).__name__ != "DbtProfileError" and "profiles.yml" not in message:
        return message
    if safe := _SAFE_TO_SHOW.search(message):
        return safe[0]
    return "the profile is not valid; `dbt debug` says why, in words that may quote a secret"


def main() -> None:
    gc.set_threshold(100_000)  # nearly all that dbt allocates lives to the end
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # a macro may print
    driver = Driver(json.loads(sys.stdin.readline()))
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(driver, method)(*arguments)}
        except Failure as failure:
            answer = {"failure": failure.args}
        answers.write(json.dumps(answer) + "\n")
    gc.freeze()  # or the exit would spend a second on collecting it


if __name__ == "__main__":
    main()
