"""Writing the files of a dbt project."""

import json

import pytest


def require_adapter(name):
    pytest.importorskip(f"dbt.adapters.{name}.__version__")


def project(**settings):
    return {"dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", **settings})}


def profile(**output):
    return {"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})}


def ref(name):
    return f"{{{{ ref('{name}') }}}}"


def model(name, materialized, query, **config):
    settings = {"materialized": materialized, **config}
    return {f"models/{name}.sql": f"{{{{ config({settings}) }}}}\n{query}"}


def table(name, query, **config):
    return model(name, "table", query, **config)


def view(name, query):
    return model(name, "view", query)


def notes_on(estimate, name):
    return " ".join(note for note in estimate.metadata["notes"] if note.startswith(f"{name}: "))
