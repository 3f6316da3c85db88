import pickle
import re
from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from pydantic import ValidationError

import kapso_cost
from kapso_cost import CostEstimate, EstimatorError
from kapso_cost.contract.text import one_line, printable


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    "amount", [2, 2.0, Decimal("2"), Fraction(2), numpy.int64(2), numpy.float32(2)]
)
def test_any_real_number_is_an_amount(amount):
    estimate = CostEstimate(amount, "credits", "why")
    assert estimate == CostEstimate(amount=2.0, unit="credits", basis="why", metadata={})
    assert type(estimate.amount) is float


@pytest.mark.parametrize(
    "amount",
    [
        True,
        numpy.bool_(True),
        "2",
        None,
        -1,
        float("nan"),
        float("inf"),
        10**400,
        Decimal("NaN"),
        1j,
    ],
    ids=lambda value: repr(value)[:20],
)
def test_other_amounts_are_refused(amount):
    with pytest.raises(ValidationError, match="amount"):
        CostEstimate(amount, "credits", "why")


@pytest.mark.parametrize("label", ["", " \n", None, b"credits"])
def test_unit_and_basis_are_not_blank(label):
    with pytest.raises(ValidationError, match="unit"):
        CostEstimate(1, label, "why")
    with pytest.raises(ValidationError, match="basis"):
        CostEstimate(1, "credits", label)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"a": [{1: 2}]}, "metadata['a'][0] has the key 1"),
        ({"a": {3}}, "metadata['a'] is {3}"),
        ({"a": float("nan")}, "metadata['a'] is nan"),
        ([], "must be a mapping"),
        (nested(101), "deeper than the limit of 100"),
        ({"a": "x" * 2**23}, "limit of 8 MiB"),
        ({"a": [["x" * 1000] * 1000] * 1000}, "limit of 8 MiB"),
    ],
)
def test_metadata_is_json_within_limits(metadata, cause):
    with pytest.raises(ValidationError, match=re.escape(cause)):
        CostEstimate(1, "credits", "why", metadata)


def test_metadata_is_detached_and_the_estimate_frozen():
    given = {"rows": [1], "pair": (1, 2), "deep": nested(99)}
    estimate = CostEstimate(1, "credits", "why", given)
    given["rows"].append(2)
    assert estimate.metadata == {"rows": [1], "pair": [1, 2], "deep": nested(99)}
    assert pickle.loads(pickle.dumps(estimate)) == estimate
    with pytest.raises(ValidationError, match="frozen"):
        estimate.amount = 0


@pytest.mark.parametrize("name", [name for name in kapso_cost.__all__ if name.endswith("Error")])
def test_errors_survive_pickling(name):
    kind = getattr(kapso_cost, name)
    details = {"estimator": "a.b", "ref": "main", "traceback": "frames", "output": "tail"}
    error = kind("why", **details) if issubclass(kind, EstimatorError) else kind("why")
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, kapso_cost.KapsoCostError)
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))


def test_terminal_controls_are_spelled_out():
    assert printable("a\x1b[2J\x9b\r\u202e\ud800\té\n") == "a\\x1b[2J\\x9b\\r\\u202e\\ud800\té\n"
    assert one_line("a\nb") == "a b"
