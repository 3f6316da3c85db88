import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kapso_cost import (
    EstimatorImportError,
    EstimatorPool,
    EstimatorRaisedError,
    KapsoCostError,
    UnknownRefError,
)
from support import alive, branch, plan, seen, wait_for_text, wait_until, write


def test_many_gives_an_estimate_or_an_error_for_each_ref_in_order(repo, scratch):
    with EstimatorPool(repo) as pool:
        branch(repo, "late", {"plan.json": None})
        results = pool.estimate_many(
            plan, ["dear", "absent", "late", *["main", "dear"] * 8], jobs=3
        )
        assert 1 <= len(list(scratch.iterdir())) <= 3
    assert [type(result) for result in results[1:3]] == [UnknownRefError, EstimatorRaisedError]
    assert [result.amount for result in (results[0], *results[3:])] == [6, *[2, 6] * 8]


def test_preloads_are_imported_once_and_again_when_the_server_dies(repo, tmp_path, monkeypatch):
    write(tmp_path, {"heavy.py": f"open({str(tmp_path / 'log')!r}, 'a').write('x')\ncalls = []"})
    monkeypatch.syspath_prepend(tmp_path)

    def estimate(context):
        import heavy

        heavy.calls.append(1)
        return seen(calls=len(heavy.calls), server=psutil.Process().parent().ppid())

    with EstimatorPool(repo, preload=["heavy"]) as pool:
        first, second = (pool.estimate(estimate).metadata for _ in range(2))
        assert first == second
        assert (tmp_path / "log").read_text() == "x"
        psutil.Process(first["server"]).kill()
        assert pool.estimate(estimate).metadata["server"] != first["server"]
        assert (tmp_path / "log").read_text() == "xx"


def test_a_preload_that_fails_is_named_and_leaves_nothing(repo):
    before = psutil.Process().children(recursive=True)
    with pytest.raises(EstimatorImportError, match="cannot preload absent_module"):
        EstimatorPool(repo, preload=["absent_module"])
    assert psutil.Process().children(recursive=True) == before


def test_closing_ends_calls_under_way_and_leaves_nothing(repo, tmp_path, scratch):
    def hang(context):
        family = [psutil.Process(), *psutil.Process().parents()[:2]]
        (tmp_path / "pids").write_text(" ".join(str(process.pid) for process in family))
        time.sleep(600)

    descriptors = set(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor() as threads, EstimatorPool(repo) as pool:
        call = threads.submit(pool.estimate, hang)
        pids = wait_for_text(tmp_path / "pids").split()
        assert pool.estimate(plan).amount == 2
    assert isinstance(call.exception(), KapsoCostError)
    assert not any(map(alive, pids))
    assert not list(scratch.iterdir())
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    with pytest.raises(RuntimeError, match="closed"):
        pool.estimate(plan)


def test_async_calls_run_side_by_side_while_the_loop_goes_on(repo, tmp_path):
    def waits_for_the_loop(context):
        (tmp_path / context.git_ref).touch()
        wait_until((tmp_path / "go").exists)
        return plan(context)

    async def main(pool):
        refs = ["main", "dear"]
        calls = asyncio.gather(*(pool.estimate_async(waits_for_the_loop, ref=r) for r in refs))
        while not all((tmp_path / ref).exists() for ref in refs):
            await asyncio.sleep(0.01)
        (tmp_path / "go").touch()
        with pytest.raises(UnknownRefError):
            await pool.estimate_async(plan, ref="absent")
        return [estimate.amount for estimate in await calls]

    with EstimatorPool(repo) as pool:
        assert asyncio.run(main(pool)) == [2, 6]
    with pytest.raises(RuntimeError, match="this pool is closed"):
        asyncio.run(pool.estimate_async(plan))


def test_cancelling_ends_the_child_and_leaves_the_pool_usable(repo, tmp_path):
    def hangs(context):
        (tmp_path / "pid").write_text(str(os.getpid()))
        time.sleep(600)

    async def main(pool):
        call = asyncio.create_task(pool.estimate_async(hangs, timeout=None))
        pid = await asyncio.to_thread(wait_for_text, tmp_path / "pid")
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not alive(pid)
        return await pool.estimate_async(plan, ref="dear")

    with EstimatorPool(repo) as pool:
        assert asyncio.run(main(pool)).amount == 6
