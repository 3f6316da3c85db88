"""A project's Jinja and settings as they are written, which a proof compares between two refs."""

import os
from collections.abc import Iterator
from typing import Any

_PATHS = ("model_paths", "seed_paths", "snapshot_paths", "test_paths", "function_paths")
# What a test or a unit test checks, apart from its Jinja and its config.
_CHECKS = ("column_name", "given", "expect", "overrides")


def templates(manifest: Any, config: Any) -> dict[str, Any]:
    """Every node, source and macro that is not dbt's own. Paths are absolute."""
    projects = config.load_dependencies()
    internal = {"dbt", f"dbt_{config.credentials.type}"}

    def path(package: str, file: str) -> str:
        return os.path.realpath(os.path.join(projects[package].project_root, file))

    def node_record(node: Any) -> dict[str, Any]:
        fields = node.to_dict(omit_none=True)
        arguments = fields.get("test_metadata", {}).get("kwargs", {})
        checks = {name: fields.get(name) for name in _CHECKS} | arguments
        checks.pop("model", None)  # which holds the name of the model
        return {
            "kind": str(node.resource_type),
            "name": node.name,
            "path": path(node.package_name, node.original_file_path),
            "is_own": node.package_name == config.project_name,
            "relation": fields.get("relation_name", ""),
            "parents": fields.get("depends_on", {}).get("nodes", []),
            "code": fields.get("raw_code", ""),
            "config": fields["config"],
            "written_config": fields.get("unrendered_config", {}),
            "checks": checks,
            "time": fields["config"].get("event_time") or fields.get("loaded_at_field", ""),
        }

    return {
        "nodes": {
            node.unique_id: node_record(node)
            for node in _nodes(manifest)
            if node.package_name in projects and hasattr(node.config, "enabled")
        },
        "macros": [
            {
                "name": macro.name,
                "code": macro.macro_sql,
                "path": path(macro.package_name, macro.original_file_path),
                "is_own": macro.package_name == config.project_name,
            }
            for macro in manifest.macros.values()
            if macro.package_name not in internal
        ],
        "built_in": [m.name for m in manifest.macros.values() if m.package_name in internal],
        "packages": sorted(projects),
        "variables": [each.vars.to_dict() for each in projects.values()],
        "folders": [
            path(config.project_name, folder)
            for kind in _PATHS
            for folder in getattr(config, kind, ())
        ],
        "target": config.target_name,
    }


def _nodes(manifest: Any) -> Iterator[Any]:
    """A node that is disabled comes first, so that an enabled one of its name replaces it."""
    yield from (node for disabled in manifest.disabled.values() for node in disabled)
    for kind in ("nodes", "sources", "unit_tests", "functions"):
        yield from getattr(manifest, kind, {}).values()
