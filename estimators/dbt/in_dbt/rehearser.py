"""dbt's own task and runners, driven one node at a time."""

import copy
import datetime
import os
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbt import selected_resources, tracking
from dbt.adapters.factory import get_adapter
from dbt.artifacts.schemas.results import RunStatus, TestStatus, TimingInfo
from dbt.artifacts.schemas.run import RunResult
from dbt.graph import NodeSelector, parse_difference
from dbt.node_types import NodeType, RunHookType
from dbt.task.build import BuildTask
from dbt.task.run import MicrobatchBatchRunner, MicrobatchModelRunner, RunTask
from dbt_common.events.contextvars import task_contextvars
from dbt_common.invocation import get_invocation_id

from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.dbt.in_dbt.channel import Channel
from kapso_cost.estimators.dbt.in_dbt.fingerprints import Fingerprints, digest
from kapso_cost.estimators.dbt.in_dbt.parsing import limit_reuse
from kapso_cost.estimators.dbt.in_dbt.templates import templates

_RUNNABLE = (NodeType.Model, NodeType.Seed, NodeType.Snapshot, NodeType.Test, "function")
_ENV_VAR = re.compile(r"""env_var\(\W*(\w+)""")
_NO_THREADS = types.SimpleNamespace(is_closed=lambda: False, max_threads=0)


def take_over(channel: Channel, settings: Mapping[str, Any]) -> None:
    """Have the next `dbt run` or `dbt build` of this process serve the estimator."""

    def run(task: Any) -> None:
        with task_contextvars(project_root=task.config.project_root):
            Rehearser(task, channel, settings).serve()

    RunTask.run = run
    limit_reuse(settings["saves_parse"])


class Rehearser:
    def __init__(self, task: Any, channel: Channel, settings: Mapping[str, Any]) -> None:
        self._task, self._channel, self._settings = task, channel, settings
        self._manifest, self._adapter = task.manifest, get_adapter(task.config)
        self._offline = adapter_named(self._adapter.type()).offline(self._adapter, channel)
        self._offline.install()
        self._offline.aliases[get_invocation_id()] = settings["invocation_id"]
        tracking.active_user.run_started_at = settings["started_at"]
        # A test stops nothing here, so the slow edges from tests to later models are left out.
        task.graph = task.compiler.compile(self._manifest, write=False)
        task.get_runner_type = self._runner_type
        task.call_runner = self._call
        self._unexcluded = self._select(excluding=False)
        self._selected = self._select(excluding=True)
        selected_resources.set_selected_resources(self._selected)
        functions = getattr(self._manifest, "functions", {})
        self._nodes = {**self._manifest.nodes, **functions, **self._manifest.unit_tests}
        self._errors: list[str] = []
        self._projects = task.config.load_dependencies()
        for node in self._nodes.values():
            if node.resource_type == NodeType.Seed:  # an earlier parse had another folder
                node.root_path = self._projects[node.package_name].project_root

    def serve(self) -> None:
        """Answer each request, which is the name of one of three methods, and its arguments."""
        self._channel.send("done", self._describe())
        while True:
            request, *arguments = self._channel.receive()
            self._channel.send("done", getattr(self, request)(*arguments))

    def run(self, key: str) -> dict[str, str]:
        node = self._offline.node = self._nodes[key]
        self._errors = []
        self._run_hook(node) if node.resource_type == NodeType.Operation else self._run(node)
        code = self._offline.aliased(getattr(node, "compiled_code", None) or "")
        self._uncompile(node)
        return {"error": next(iter(self._errors), ""), "code": code}

    def templates(self) -> dict[str, Any]:
        return templates(self._manifest, self._task.config)

    def pretend(self, target_name: str, started_at: datetime.datetime) -> None:
        """Have later nodes see this as `target.name` and `run_started_at`."""
        self._task.config.target_name = target_name
        tracking.active_user.run_started_at = started_at

    def _select(self, excluding: bool) -> set[str]:
        task, exclude = self._task, self._settings["exclude"] if excluding else []
        spec = task.get_selection_spec()
        if exclude:
            spec = type(parse_difference(None, None))([spec, parse_difference(exclude, None)])
        selector = task.get_node_selector()
        selector.include_empty_nodes = True
        return set(selector.get_selected(spec, warn_on_no_nodes=False))

    def _left_out(self) -> set[str]:
        """The project's hooks that `exclude` names. dbt itself would run them all the same."""
        if not (exclude := self._settings["exclude"]):
            return set()
        selector = NodeSelector(self._task.graph, self._manifest, None, include_empty_nodes=True)
        named = selector.get_selected(parse_difference(exclude, None), warn_on_no_nodes=False)
        return {key for key in named if key.startswith("operation.")}

    def _describe(self) -> dict[str, Any]:
        config, manifest = self._task.config, self._manifest
        fingerprints = Fingerprints(manifest, config)
        hooks = {
            kind: [hook.unique_id for hook in self._task.get_hooks_by_type(kind)]
            for kind in RunHookType
        }
        kinds = (*_RUNNABLE, NodeType.Unit, NodeType.Operation)
        target = config.credentials.to_dict(omit_none=True)
        files = (Path(each.project_root, "dbt_project.yml") for each in self._projects.values())
        read = [name for file in files for name in _ENV_VAR.findall(file.read_text("utf-8"))]
        read += [*manifest.env_vars, *config.project_env_vars, *config.profile_env_vars]
        left_out = self._left_out()
        return {
            "name": config.project_name,
            "adapter": self._adapter.type(),
            "dbt_version": manifest.metadata.dbt_version,
            "nodes": {
                key: self._describe_node(node, fingerprints)
                for key, node in self._nodes.items()
                if node.resource_type in kinds and not getattr(node, "is_external_node", False)
            },
            "selected": sorted(self._selected),
            "excluded": sorted((self._unexcluded - self._selected) | left_out),
            "first": [key for key in hooks[RunHookType.Start] if key not in left_out],
            "last": [key for key in hooks[RunHookType.End] if key not in left_out],
            "variables": {name: digest(os.environ.get(name)) for name in read},
            "target": {k: v for k, v in target.items() if k not in config.credentials._ALIASES},
        }

    def _describe_node(self, node: Any, fingerprints: Fingerprints) -> dict[str, Any]:
        unplanned = (*self._offline.unplanned, "incremental_predicates", "predicates")
        is_unit_test = node.resource_type == NodeType.Unit
        fingerprint, is_volatile = ("", False) if is_unit_test else fingerprints.of(node.unique_id)
        return {
            "kind": str(node.resource_type),
            "relation": getattr(node, "relation_name", None) or "",
            "materialized": node.config.get("materialized") or "",
            "language": str(getattr(node, "language", "sql")),
            "parents": list(getattr(node.depends_on, "nodes", ())),
            "path": self._path(node),
            "fingerprint": fingerprint,
            "is_volatile": is_volatile,
            "settings": {key: str(value) for key in unplanned if (value := node.config.get(key))},
        }

    def _path(self, node: Any) -> str:
        """From the repository's root. Empty unless it is of the project, or of a local package."""
        root = Path(self._settings["root"]).resolve()
        project = Path(self._projects[node.package_name].project_root).resolve()
        installed = Path(self._task.config.project_root, self._task.config.packages_install_path)
        path = Path(os.path.normpath(project / node.original_file_path))
        is_ours = path.is_relative_to(root) and project.parent != installed.resolve()
        return str(path.relative_to(root)) if is_ours else ""

    def _runner_type(self, node: Any) -> Any:
        """`dbt run` too must know what a seed or a snapshot under its models would hold."""
        is_model = node.resource_type == NodeType.Model
        return (
            RunTask.get_runner_type(self._task, node)
            if is_model
            else BuildTask.RUNNER_MAP[node.resource_type]
        )

    def _run(self, node: Any) -> None:
        runner = self._task.get_runner(node)
        if isinstance(runner, MicrobatchModelRunner):
            runner.set_parent_task(self._task)
            runner.set_pool(_NO_THREADS)
        self._call(runner)

    def _call(self, runner: Any) -> Any:
        if isinstance(runner, MicrobatchBatchRunner):
            self._channel.ask("batch")
            runner.should_run_in_parallel = lambda: False
        result = runner.on_skip() if runner.skip else runner.safe_run(self._manifest)
        if result.status in ("error", "partial success"):
            self._errors.append(result.message or "dbt failed")
        return result

    def _run_hook(self, hook: Any) -> None:
        is_last = RunHookType.End in hook.tags
        try:
            with self._adapter.connection_named("master"):
                context = self._after_the_run() if is_last else {}
                sql = self._task.get_hook_sql(self._adapter, hook, hook.index, 1, context)
                if sql.strip():
                    self._adapter.execute(sql, auto_begin=False, fetch=False)
        except Exception as error:
            self._errors.append(str(error))

    def _after_the_run(self) -> dict[str, Any]:
        nodes = (self._nodes.get(key) for key in sorted(self._selected))
        results = [self._success(node) for node in nodes if node and not node.is_ephemeral_model]
        places = sorted({(r.node.database, r.node.schema) for r in results if r.node.is_relational})
        schemas = sorted({schema for _, schema in places})
        return {"schemas": schemas, "database_schemas": places, "results": results}

    def _success(self, node: Any) -> Any:
        """A result with all the fields of a real one. Its times and counts are zero."""
        is_test = node.resource_type in (NodeType.Test, NodeType.Unit)
        moment = self._settings["started_at"].replace(tzinfo=None)
        if hasattr(node := copy.copy(node), "compiled_code"):
            node.compiled, node.compiled_code = True, node.raw_code
        return RunResult(
            node=node,
            status=TestStatus.Pass if is_test else RunStatus.Success,
            timing=[TimingInfo(name, moment, moment) for name in ("compile", "execute")],
            thread_id="Thread-1",
            execution_time=0.0,
            adapter_response=self._offline.response(0).to_dict(omit_none=True),
            message="OK",
            failures=0 if is_test else None,
        )

    def _uncompile(self, node: Any) -> None:
        """So that a node asks the same questions whatever has run before it."""
        for cte in getattr(node, "extra_ctes", ()):
            self._uncompile(self._manifest.nodes[cte.id])
        if getattr(node, "compiled", False):
            node.compiled, node.compiled_code, node._pre_injected_sql = False, None, None
            node.extra_ctes, node.extra_ctes_injected = [], False
