import pytest

from kapso_cost.compare.figures import with_unit


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (0, "0"),
        (-0.0, "0"),
        (1.234e-9, "1.23e-09"),
        (0.00005961, "0.0000596"),
        (0.1 + 0.2, "0.3"),
        (0.9996, "1"),
        (1.2345, "1.23"),
        (-12.345678, "-12.35"),
        (100, "100"),
        (999.999, "1,000"),
        (12345.6, "12,346"),
        (999_999, "1M"),
        (4_100_321, "4.1M"),
        (999_600_000, "1B"),
        (1.5e12, "1.5T"),
        (1e300, "1e+300"),
    ],
)
def test_an_amount_is_rounded_but_never_to_zero(amount, shown):
    assert with_unit(amount, "usd") == f"{shown} usd"


def test_a_factor_in_the_unit_is_multiplied_out():
    shown = [with_unit(amount, "million rows") for amount in (0.00222, 3.67)]
    assert (shown, with_unit(2, "million")) == (["2,220 rows", "3.67M rows"], "2 million")
