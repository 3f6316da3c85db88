"""The pytest plugin."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kapso_cost.testing.sample import Files, SampleRepository


@pytest.fixture
def cost_candidate(tmp_path_factory: pytest.TempPathFactory) -> "Callable[..., SampleRepository]":
    """Commit a dict of files to a throwaway repository, to run an estimator on.

    `cost_candidate(files, parent=None)` has `.estimate(estimator)` and
    `.assert_contract(estimator)`. A dict or list as a file's content becomes JSON.
    """
    from kapso_cost.testing.sample import build

    def make(files: "Files", *, parent: "Files | None" = None) -> "SampleRepository":
        return build(tmp_path_factory.mktemp("candidate"), files, parent or {})

    return make
