"""When dbt may start from another ref's parse. Left to itself, it overlooks some changes."""

from typing import Any

from dbt.parser.manifest import ManifestLoader

# Each of these files holds one node, and nothing else is parsed from what it says.
_QUERIES = ("model", "singular_test", "seed", "analysis")

_load = ManifestLoader.load
_update = ManifestLoader.safe_update_project_parser_files_partially


def limit_reuse(is_saved: bool) -> None:
    """Reuse a parse only after edits to queries. `is_saved` is whether anyone will read ours."""
    ManifestLoader.load = _load_checked
    ManifestLoader.safe_update_project_parser_files_partially = _update_if_safe
    if not is_saved:
        ManifestLoader.write_manifest_for_partial_parse = lambda _: None


def _update_if_safe(loader: Any, files_to_parse: object) -> Any:
    if loader.saved_manifest and not _only_queries_differ(loader.saved_manifest, loader.manifest):
        loader.saved_manifest = None
    return _update(loader, files_to_parse)


def _only_queries_differ(old: Any, new: Any) -> bool:
    if old.files.keys() != new.files.keys() or old.state_check != new.state_check:
        return False
    edited = (file for key, file in new.files.items() if file.checksum != old.files[key].checksum)
    return all(file.parse_file_type in _QUERIES for file in edited)


def _load_checked(loader: Any) -> Any:
    """An edit that enables or disables its node can change what any `ref` leads to."""
    enabled = set(loader.saved_manifest.nodes) if loader.saved_manifest else set()
    manifest = _load(loader)
    if not loader.partially_parsing or set(manifest.nodes) == enabled:
        return manifest
    loader.__init__(loader.root_project, loader.all_projects, loader.macro_hook)
    loader.saved_manifest = None
    return _load(loader)
