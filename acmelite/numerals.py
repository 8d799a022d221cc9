"""Numbers as people type them."""

import decimal

_MULTIPLES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9}
_MOST_DIGITS = 300  # Of a whole number. A float has room for that many.


def read(text: str, is_whole: bool) -> int | float | str:
    """Reads 1e6, 1_000_000 and 1M. What it cannot read stays text, for the caller to refuse."""
    # Where fractions are allowed, an m could also mean a thousandth, or minutes.
    multiples = _MULTIPLES | {"m": 10**6} if is_whole else _MULTIPLES
    try:
        if text[-1:] in multiples:
            number = decimal.Decimal(text[:-1]) * multiples[text[-1]]
        else:
            number = decimal.Decimal(text)
        if is_whole and number.is_finite() and number.adjusted() < _MOST_DIGITS:
            return int(number) if number == number.to_integral_value() else float(number)
        return float(number)
    except (ArithmeticError, ValueError):
        return text
