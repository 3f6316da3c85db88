"""What a year of hourly runs of 1,000 nodes adds to an estimate, beside parsing all of it.

That is 12 GB. So all but the first and last three days are sparse files, with a hole for their
results: reading one of those whole would fail the benchmark.
"""

import datetime
import json
import tempfile
import time
from pathlib import Path

from harness import table
from kapso_cost.estimators.dbt.history import History

HOURS, NODES, WHOLE = 365 * 24, 1000, 72
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)
KEYS = [f"model.shop.m{number}" for number in range(NODES)]


def result(number):
    began, ended = (str(START + datetime.timedelta(seconds=number + more)) for more in (0, 4))
    steps = ("compile", "execute")
    return {
        "status": "success",
        "timing": [{"name": name, "started_at": began, "completed_at": ended} for name in steps],
        "execution_time": 4,
        "adapter_response": {"_message": "OK"},
        "unique_id": KEYS[number],
        "compiled_code": f"select {'a_column, ' * 100} {number} from t",
    }


def write(folder):
    results = json.dumps(list(map(result, range(NODES)))).encode()
    args = {"which": "run"} | {f"flag_{number}": False for number in range(50)}
    for hour in range(HOURS):
        metadata = {
            "dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json",
            "dbt_version": "1.11.0",
            "generated_at": str(START + datetime.timedelta(hours=hour)),
            "invocation_id": str(hour),
        }
        with open(folder / f"{hour}.json", "wb") as file:
            file.write(f'{{"metadata": {json.dumps(metadata)}, "results": '.encode())
            file.seek(len(results), 1) if WHOLE < hour < HOURS - WHOLE else file.write(results)
            file.write(f', "args": {json.dumps(args)}}}'.encode())


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def read(folder):
    history = History(folder)
    for key in KEYS:
        assert history.seconds(key, None)
        assert (history.runs_a_month(key, False), history.trend(key, None)) == (720, 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(folder := Path(scratch))
        ours = sorted(cpu_seconds(lambda: read(folder)) for _ in range(3))[1]
        one = cpu_seconds(lambda: [json.loads((folder / "0.json").read_bytes()) for _ in range(20)])
    every = one / 20 * HOURS
    table(
        ["History", "json.loads of every file, from 20", "Ratio"],
        [[f"{ours:.2f} s", f"{every:.0f} s", f"{ours / every:.3f}"]],
    )
