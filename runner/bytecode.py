"""Where a child may leave bytecode."""

import os
import site
from importlib.machinery import SourceFileLoader
from typing import Any


def keep_to_installed_packages() -> None:
    """Write none beside the estimator, which may well live in the user's repository.

    Installed packages do get theirs. uv compiles nothing as it installs, so a library that only
    children import would be compiled anew for every estimate.
    """
    installed = tuple(os.path.join(folder, "") for folder in site.getsitepackages())
    write = SourceFileLoader.set_data

    def write_if_installed(loader: SourceFileLoader, *args: Any, **options: Any) -> None:
        if loader.path.startswith(installed):
            write(loader, *args, **options)

    SourceFileLoader.set_data = write_if_installed  # type: ignore[assignment,method-assign]
