"""Lending a ref the packages that the caller has installed."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import read


@dataclass(frozen=True)
class Copy:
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

    def local_packages(self) -> set[Path]:
        """The packages that are folders of the repository, with theirs in turn. From the root."""
        found, pending = set[Path](), [self]
        for copy in pending:
            for local in (each["local"] for each in copy.requested if "local" in each):
                path = Path(os.path.normpath(copy.project_dir / local))
                if not (path.is_absolute() or ".." in path.parts or path in found):
                    found.add(path)
                    pending.append(Copy(self.root, path))
        return found

    def require_packages_inside(self) -> None:
        if not self.installed.resolve().is_relative_to(self.root.resolve()):
            raise CannotPriceError(
                "packages-install-path in dbt_project.yml leads out of the candidate"
            )

    def setting(self, file: str, key: str) -> Any:
        import yaml  # slow to import

        if not (self.project / file).exists():
            return None
        try:
            document = yaml.safe_load(read(self.root, str(self.project_dir / file)))  # as dbt does
        except yaml.YAMLError as error:  # whose message quotes the line, and so maybe a token
            mark = getattr(error, "problem_mark", None)
            where = f" on line {mark.line + 1}" if mark else ""
            raise CannotPriceError(f"{file} cannot be read: it is not valid YAML{where}") from None
        return document.get(key) if isinstance(document, dict) else None


def lacks_packages(borrower: Copy, caller: Copy) -> Exception | None:
    """The error to raise if the caller's packages will not do."""
    if not borrower.requested or borrower.installed.exists():
        return None
    locks = [each.setting("package-lock.yml", "packages") for each in (borrower, caller)]
    remedy = f"in {caller.project}, or set install_packages=True"
    if borrower.requested != caller.requested or (all(locks) and locks[0] != locks[1]):
        return CannotPriceError(
            f"it asks for other dbt packages than {caller.project} does; "
            f"run `dbt deps` with its packages.yml {remedy}"
        )
    if not caller.installed.is_dir():
        return ValueError(f"{caller.installed} is missing; run `dbt deps` {remedy}")
    return None


def installed_digest(caller: Copy) -> str:
    """Of the packages that are lent. One that is a folder of the repository is not."""
    found = hashlib.sha256()
    local = {(caller.root / path).resolve() for path in caller.local_packages()}
    for package in sorted(caller.installed.glob("*")):
        if package.resolve() in local:
            continue
        for folder, inner, names in os.walk(package):
            inner[:] = sorted(set(inner) - {".git", "integration_tests", "target"})
            for path in (Path(folder, name) for name in sorted(names)):
                is_read = path.suffix in (".sql", ".yml", ".yaml", ".csv", ".md", ".py")
                found.update(os.fsencode(path) + (path.read_bytes() if is_read else b""))
    return found.hexdigest()


@contextlib.contextmanager
def lend_packages(caller: Copy, borrower: Copy) -> Iterator[None]:
    """A package that is a folder of the repository is the borrower's own version of it."""
    folder = borrower.installed
    if not borrower.requested or folder.exists() or not caller.installed.is_dir():
        yield
        return
    borrower.require_packages_inside()
    local = {
        (caller.root / path).resolve(): borrower.root / path for path in borrower.local_packages()
    }
    with contextlib.ExitStack() as lent:
        folder.mkdir(parents=True)
        lent.callback(shutil.rmtree, folder)
        lock, callers = (each.project / "package-lock.yml" for each in (borrower, caller))
        if callers.exists() and not os.path.lexists(lock):  # dbt counts the packages against it
            lock.symlink_to(callers)
            lent.callback(lock.unlink)
        for package in caller.installed.iterdir():
            (folder / package.name).symlink_to(local.get(package.resolve(), package))
        yield


def _sorted_text(package: Any) -> str:
    return str(sorted(map(str, package.items())) if isinstance(package, dict) else package)
