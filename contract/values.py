"""The rules for amounts, labels and metadata, as pydantic field types."""

import math
import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError

from kapso_cost.contract.text import brief, size

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 100
TOO_LARGE = f"is over the limit of {size(MAX_BYTES)}"


def finite(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        raise ValueError(f"must be a number, not {brief(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError(f"must be finite, not {brief(value)}")
    return number


def non_negative(value: object) -> float:
    number = finite(value)
    if number < 0:
        raise ValueError(f"must not be negative, but is {brief(value)}")
    return abs(number)  # -0.0 would print with its sign


def require_non_negative(name: str, value: object) -> float:
    """As `non_negative`, with an error that starts with `name`."""
    try:
        return non_negative(value)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def exact(number: float) -> Decimal:
    """The decimal that a float was written as, so that 0.1 and 0.2 make 0.3."""
    return Decimal(repr(number))


def _label(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"must be text that is not blank, not {brief(value)}")
    return value


def _json_object(root: object) -> object:
    """Copy a mapping into plain JSON types. Raises ValueError.

    The size is counted during the copy, because a structure with shared parts can be tiny in memory
    and huge as JSON.
    """
    room = MAX_BYTES

    def copy(value: object, where: str, depth: int) -> object:
        nonlocal room
        room -= 2 + (len(value) if isinstance(value, str) else 0)
        if room < 0:
            raise ValueError(TOO_LARGE)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if not isinstance(value, Mapping | list | tuple):
            raise ValueError(f"must be JSON, but {where} is {brief(value)}")
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH}, or holds itself")
        if 2 * len(value) > room:
            raise ValueError(TOO_LARGE)
        if not isinstance(value, Mapping):
            return [copy(item, f"{where}[{i}]", depth + 1) for i, item in enumerate(value)]
        for key in value:
            if not isinstance(key, str):
                raise ValueError(f"must have string keys, but {where} has the key {brief(key)}")
            room -= len(key)
        return {k: copy(item, f"{where}[{k[:40]!r}]", depth + 1) for k, item in value.items()}

    if not isinstance(root, Mapping):
        raise ValueError(f"must be a mapping, not {brief(root)}")
    return copy(root, "metadata", 1)


Number = Annotated[float, BeforeValidator(finite)]
Amount = Annotated[float, BeforeValidator(non_negative)]
Label = Annotated[str, BeforeValidator(_label)]
Metadata = Annotated[dict[str, Any], BeforeValidator(_json_object)]


def explain(error: ValidationError, prefix: str = "") -> str:
    """Put a validation error's first few failures on one line, each led by its field."""
    failures = []
    for failure in error.errors()[:5]:
        name = prefix + ".".join(map(str, failure["loc"]))
        if failure["type"] == "value_error":
            failures.append(f"{name}{' ' if failure['loc'] else ''}{failure['ctx']['error']}")
        elif failure["type"] == "missing":
            failures.append(f"{name} is missing")
        else:
            failures.append(f"{name} is {brief(failure['input'])}: {failure['msg']}")
    return "; ".join(failures)
