"""When dbt may start from another ref's parse. Left to itself, it overlooks some changes."""

from typing import Any

from dbt.contracts.files import FileHash
from dbt.parser import read_files
from dbt.parser.manifest import ManifestLoader

# Each of these files holds one node, and nothing else is parsed from what it says.
_QUERIES = ("model", "singular_test", "seed", "analysis")

_read = read_files.load_source_file
_load = ManifestLoader.load
_update = ManifestLoader.safe_update_project_parser_files_partially


def limit_reuse(is_saved: bool) -> None:
    """Reuse a parse only after edits to queries. `is_saved` is whether anyone will read ours."""
    read_files.normalize_file_contents = str  # or it would miss a moved line break or indent
    read_files.load_source_file = _read_unless_same
    ManifestLoader.load = _load_checked
    ManifestLoader.safe_update_project_parser_files_partially = _update_if_safe
    if not is_saved:
        ManifestLoader.write_manifest_for_partial_parse = lambda _: None


def _read_unless_same(path: Any, kind: str, package: str, saved: Any) -> Any:
    """dbt skips a YAML file only if its time is the same, as in two checkouts it never is."""
    if kind == "schema" and (old := saved.get(f"{package}://{path.original_file_path}")):
        text = read_files.load_file_contents(path.absolute_path, strip=True)
        if old.checksum == FileHash.from_contents(text):
            path.modification_time = old.path.modification_time
            return _read(path, kind, package, saved)
    return _read(path, kind, package, {})


def _update_if_safe(loader: Any, files_to_parse: object) -> Any:
    if loader.saved_manifest and not _only_queries_differ(loader.saved_manifest, loader.manifest):
        loader.saved_manifest = None
    return _update(loader, files_to_parse)


def _only_queries_differ(old: Any, new: Any) -> bool:
    has_same_settings = old.state_check.project_hashes == new.state_check.project_hashes
    if not has_same_settings or old.files.keys() != new.files.keys():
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
