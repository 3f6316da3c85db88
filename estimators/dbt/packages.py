"""Lending a candidate the packages that the caller has installed. Nothing is downloaded."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso_cost.estimators.base import read


@dataclass(frozen=True)
class Checkout:
    """A repository's files, and where the dbt project is in them."""

    root: Path
    project_dir: Path

    @property
    def project(self) -> Path:
        return self.root / self.project_dir

    @property
    def has_project(self) -> bool:
        return (self.project / "dbt_project.yml").is_file()

    @property
    def installed(self) -> Path:
        folder = self.setting("dbt_project.yml", "packages-install-path") or "dbt_packages"
        return self.project / str(folder)

    @property
    def requested(self) -> list[Any]:
        listed = (self.setting(name, "packages") for name in ("packages.yml", "dependencies.yml"))
        return sorted(next(filter(None, listed), []), key=_sorted_text)

    @property
    def folders(self) -> list[Path]:
        """The project's and its local packages', from the root."""
        local = [each["local"] for each in self.requested if "local" in each]
        paths = [Path(os.path.normpath(self.project_dir / path)) for path in [".", *local]]
        return [path for path in paths if not path.is_absolute() and ".." not in path.parts]

    def setting(self, file: str, key: str) -> Any:
        import yaml  # slow to import

        if not (self.project / file).exists():
            return None
        try:
            document = yaml.safe_load(read(self.root, str(self.project_dir / file)))  # as dbt does
        except yaml.YAMLError as error:  # whose message quotes the line, and so maybe a token
            mark = getattr(error, "problem_mark", None)
            where = f" on line {mark.line + 1}" if mark else ""
            raise ValueError(f"{file} cannot be read: it is not valid YAML{where}") from None
        return document.get(key) if isinstance(document, dict) else None


def require_same_packages(candidate: Checkout, caller: Checkout) -> None:
    if not candidate.requested or candidate.installed.exists():
        return
    locks = [each.setting("package-lock.yml", "packages") for each in (candidate, caller)]
    if candidate.requested != caller.requested or (all(locks) and locks[0] != locks[1]):
        raise ValueError(
            f"the candidate asks for other dbt packages than {caller.project} does; "
            "price it from a working copy with its packages.yml, after `dbt deps`"
        )
    if not caller.installed.is_dir():
        raise ValueError(f"{caller.installed} is missing; run `dbt deps` in {caller.project}")


@contextlib.contextmanager
def lend_packages(caller: Checkout, borrower: Checkout) -> Iterator[None]:
    """A package that is a folder of the repository is the borrower's own version of it."""
    folder = borrower.installed
    if not borrower.requested or folder.exists() or not caller.installed.is_dir():
        yield
        return
    if not folder.resolve().is_relative_to(borrower.root.resolve()):
        raise ValueError("packages-install-path in dbt_project.yml leads out of the candidate")
    local = {(caller.root / path).resolve(): borrower.root / path for path in borrower.folders}
    folder.mkdir(parents=True)
    try:
        for package in caller.installed.iterdir():
            (folder / package.name).symlink_to(local.get(package.resolve(), package))
        yield
    finally:
        shutil.rmtree(folder)


def _sorted_text(package: Any) -> str:
    return str(sorted(map(str, package.items())) if isinstance(package, dict) else package)
