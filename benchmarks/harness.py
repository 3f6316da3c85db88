"""Timing, tables and repositories for the benchmarks."""

import itertools
import random
import statistics
import subprocess
import time
from pathlib import Path

CANDIDATES = [f"candidate-{number}" for number in range(4)]


def git(folder, *args, stdin=None):
    command = ["git", "-C", folder, *args]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def medians(ways, rounds, clock=time.perf_counter):
    """Median milliseconds of each way, after a first call that is not counted.

    The ways take turns, and in a new order each round, so that the machine's moods hit all alike.
    """
    times = {name: [] for name in ways}
    order = random.Random(0)
    for number in range(rounds + 1):
        for name in order.sample(list(ways), len(ways)):
            start = clock()
            ways[name](number)
            times[name].append((clock() - start) * 1000)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def span(values, spec):
    """The lowest and the highest of several runs' figures, or one where they read alike."""
    low, high = (format(value, spec) for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def table(header, rows):
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)


def import_branches(repo, branches, start=None):
    """Commit each branch's files, on top of `start`."""
    stream = []
    for name, files in branches.items():
        stream.append(
            b"commit refs/heads/%s\ncommitter B <b@example.invalid> 1 +0000\ndata 0\n"
            % name.encode()
        )
        stream += [b"from %s\n" % start] if start else []
        for path, content in files.items():
            stream.append(
                b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content)
            )
    git(repo, "fast-import", "--quiet", stdin=b"".join(stream))


def generate(folder, count):
    """A repository of `count` files of 4 KB, 50 to a folder."""
    rng = random.Random(count)
    git(folder.parent, "init", "--quiet", "--initial-branch=main", folder.name)
    files = {f"d{i // 50}/f{i}": rng.randbytes(2048).hex().encode() for i in range(count)}
    import_branches(folder, {"main": files})
    return add_candidates(folder)


def copy(folder, source):
    """A clone to work on, because Kapso writes to the repository that it prices."""
    git(folder.parent, "clone", "--quiet", "--no-checkout", Path(source).resolve(), folder.name)
    return add_candidates(folder)


def add_candidates(repo):
    """Branches that differ in six files, one of them the plan."""
    rng = random.Random(0)
    paths = git(repo, "ls-tree", "-r", "-z", "--name-only", "HEAD").decode().split("\0")[:-1]
    changed = rng.sample(paths, min(5, len(paths)))
    branches = {
        name: {
            "plan.json": b'{"amount": %d}' % number,
            **{path: rng.randbytes(2048).hex().encode() for path in changed},
        }
        for number, name in enumerate(CANDIDATES)
    }
    import_branches(repo, branches, git(repo, "rev-parse", "HEAD").strip())
    return repo, len(paths)
