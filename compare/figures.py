"""The one place that rounds figures for people. JSON and CSV have every digit."""

from decimal import Decimal

_SCALES = {"T": 1e12, "B": 1e9, "M": 1e6}
_FACTORS = {"thousand": 1e3, "million": 1e6, "billion": 1e9}


def figure(number: float | None) -> str:
    """A number to six digits, for a score or anything whose close neighbours must differ."""
    return "-" if number is None else f"{number:.6g}"


def rounded(amount: float) -> str:
    """A cost, as in 0.000123, 1.23, 12,346 and 4.1M. Only zero is shown as zero."""
    short = f"{amount:.3g}"
    size = abs(float(short))
    if not 1e-6 <= size < 1e15:
        return short if amount else "0"
    for suffix, scale in _SCALES.items():
        if size >= scale:
            return f"{float(short) / scale:.3g}{suffix}"
    if size < 1:
        return f"{Decimal(short):f}"
    return f"{amount:,.0f}" if size >= 1000 else f"{amount:.2f}".rstrip("0").rstrip(".")


def with_unit(amount: float, unit: str) -> str:
    """An amount and its unit, with 0.00222 million rows as 2,220 rows."""
    factor, unit = plain_unit(unit)
    return f"{rounded(amount * factor)} {unit}"


def plain_unit(unit: str) -> tuple[float, str]:
    """Split a unit such as "million rows" into its factor and the rest."""
    word, _, rest = unit.partition(" ")
    return (_FACTORS[word], rest) if word in _FACTORS and rest else (1, unit)


def percent(fraction: float) -> str:
    """A fraction as a percentage, as in 7.9%. Only zero is shown as zero."""
    number = fraction * 100
    return f"{number:,.1f}%" if 0.1 <= abs(number) < 1e6 else f"{rounded(number)}%"
