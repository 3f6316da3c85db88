"""Writing the run_results.json of a run that never happened."""

import datetime
import uuid

START = datetime.datetime(2026, 3, 1, tzinfo=datetime.timezone.utc)


def run_results(nodes, day=0, code="select 1", status="success", version="1.11.2", **args):
    """`nodes` maps a model to its seconds, run one after another, or to its start and end."""
    start, results, clock = START + datetime.timedelta(days=day), [], 0

    def at(seconds):
        return (start + datetime.timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    for name, took in nodes.items():
        began, clock = took if isinstance(took, tuple) else (clock, clock + took)
        steps = {"compile": (began, began), "execute": (began, clock)}
        results.append(
            {
                "status": status,
                "timing": [
                    {"name": step, "started_at": at(a), "completed_at": at(b)}
                    for step, (a, b) in steps.items()
                ],
                "execution_time": clock - began,
                "adapter_response": {"slot_ms": 100_000 * (clock - began)},
                "unique_id": name if "." in name else f"model.shop.{name}",
                "compiled_code": code,
            }
        )
    metadata = {
        "dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json",
        "dbt_version": version,
        "generated_at": at(0),
        "invocation_id": str(uuid.uuid4()),
    }
    return {"metadata": metadata, "results": results, "args": {"which": "run", **args}}
