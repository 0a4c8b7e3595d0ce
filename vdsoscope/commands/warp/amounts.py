"""Read the durations and rates that users give. Times are whole nanoseconds."""

import re
from datetime import timedelta
from fractions import Fraction

from vdsoscope.errors import InputError

SECOND = 10**9
SLOWEST_RATE, FASTEST_RATE = 0.001, 10_000

Duration = str | float | timedelta

_DAY = 86_400 * SECOND
_UNITS = {"ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": _DAY, "w": 7 * _DAY, "y": 365 * _DAY}
LONGEST_DURATION = 292 * _UNITS["y"]  # the kernel's clocks hold no more
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_PART = re.compile(rf"({_NUMBER}) ?([^\W\d]+) ?")
_DURATION_REMEDY = "Write it as +31d, -1h30m or 90 (seconds). The units are ms, s, m, h, d, w and y."


def _parse_duration(text: str) -> Fraction:
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    sign = -1 if text.startswith("-") else 1
    if re.fullmatch(_NUMBER, unsigned):
        return sign * Fraction(unsigned) * SECOND
    if not re.fullmatch(f"(?:{_PART.pattern})+", unsigned):
        raise InputError(f"'{text}' is not a duration", _DURATION_REMEDY)
    parts = _PART.findall(unsigned)
    if unknown := [unit for _, unit in parts if unit not in _UNITS]:
        raise InputError(f"the duration '{text}' has an unknown unit, '{unknown[0]}'", _DURATION_REMEDY)
    return sign * sum((Fraction(number) * _UNITS[unit] for number, unit in parts), Fraction())


def duration_ns(given: Duration) -> int:
    """A number is seconds."""
    exact: float | Fraction
    if isinstance(given, str):
        exact = _parse_duration(given.strip())
    elif isinstance(given, timedelta):
        exact = given // timedelta(microseconds=1) * 1000
    else:
        exact = given * SECOND
    if not -LONGEST_DURATION <= exact <= LONGEST_DURATION:
        raise InputError(f"the duration {given} is out of range", "Give at most 292y, as in +31d.")
    return round(exact)


def checked_rate(given: str | float) -> float:
    remedy = f"Give a number from {SLOWEST_RATE} to {FASTEST_RATE}, as in --rate 60."
    try:
        rate = float(given)
    except ValueError:
        raise InputError(f"'{given}' is not a rate", remedy) from None
    if not SLOWEST_RATE <= rate <= FASTEST_RATE:
        raise InputError(f"the rate {given} is out of range", remedy)
    return rate
