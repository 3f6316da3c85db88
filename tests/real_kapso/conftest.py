import os
from unittest import mock

import pytest

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", PYTHON_DOTENV_DISABLED="1")


@pytest.fixture(autouse=True)
def _restore_process(monkeypatch, scratch):
    monkeypatch.chdir(os.getcwd())
    with mock.patch.dict(os.environ):
        yield
