"""Seeing a signal inside a shell pipeline, whose exit code is only that of its last command."""

import re
import signal

# How a wrapper reports the signal N. `timeout` has a code of its own, a shell gives 128 + N, and
# `sys.exit(child.returncode)` gives 256 - N. 255 is left out, as many programs use it for errors.
SIGNALLED = frozenset([124, *range(128 + 1, 128 + 65), *range(256 - 31, 255)])

_BROKEN_PIPE = (128 + signal.SIGPIPE, 256 - signal.SIGPIPE)  # normal with `| head`
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_TEE = re.compile(r"\|&?\s*tee\b")

# Only bash has PIPESTATUS. It is read before each command, and as each shell or subshell exits.
# `pipefail` would not do: it changes what `&&` runs, and one code hides another.
_WATCH = (
    """_kc_report='_kc=("${PIPESTATUS[@]}"); """
    """[ ${#_kc[@]} -lt 2 ] || printf "%s\\n" "${_kc[@]}" >&DESCRIPTOR'; _kc_depth=; set -T; """
    """trap "$_kc_report"'; [ "$_kc_depth" = $BASH_SUBSHELL ] || """
    """{ _kc_depth=$BASH_SUBSHELL; trap "$_kc_report" EXIT; }' DEBUG; """
)


def has_pipe(command: str) -> bool:
    return bool(_PIPE.search(command))


def shell_argv(command: str, descriptor: int) -> list[str]:
    """Run `command` so that the exit codes in each of its pipelines are written to `descriptor`."""
    if not has_pipe(command):
        return ["/bin/sh", "-c", command]
    # `tee` only keeps a log, so it must hide no failure. Other pipes may, as in `grep x | wc -l`.
    strict = [] if has_pipe(_TEE.sub("", command)) else ["-o", "pipefail"]
    watch = _WATCH.replace("DESCRIPTOR", str(descriptor))
    return ["bash", "--posix", *strict, "-c", watch + command]


def hidden_signal(codes: bytes) -> int | None:
    """The first exit code in `codes` that means a signal, other than SIGPIPE."""
    numbers = (int(code) for code in re.findall(rb"(?m)^\d{3}$", codes))
    return next((code for code in numbers if code in SIGNALLED and code not in _BROKEN_PIPE), None)
