"""Read the dates that users give. A date that could mean two moments, or none, is refused."""

import contextlib
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction

from vdsoscope.commands.warp.amounts import SECOND
from vdsoscope.errors import InputError

Date = str | float | datetime

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_END = datetime(2262, 1, 1, tzinfo=UTC)  # the kernel's clocks end in that year
_LONGEST_TEXT = 100
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EXAMPLE = "Write it as '2038-01-19 03:14:00', 2038-01-19T03:14:00Z or @2147483640."
_ADD_OFFSET = "Give its offset from UTC, as in '2038-01-19 03:14:00 +01:00'."


def _nanoseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def _out_of_range(shown: object) -> InputError:
    return InputError(f"the date {shown} is out of range", "Linux's clock runs from 1970 to 2261, as in 2038-01-19.")


def check_range(date_ns: int, shown: object) -> int:
    if not 0 <= date_ns < _nanoseconds(_END):
        raise _out_of_range(shown)
    return date_ns


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    return None if name is None else timezone(timedelta(), name)  # the caller looks the name up


def _in_named_zone(moment: datetime) -> datetime:
    """Most names of zones have several meanings. So only UTC's are known, and the local zone's own at that date."""
    name = moment.tzname()
    if name is None or name.startswith("UTC"):
        return moment
    local = [moment.replace(tzinfo=None, fold=fold).astimezone() for fold in (0, 1)]
    if named := [each for each in local if each.tzname() == name]:
        return named[0]
    raise InputError(f"the time zone {name} is not known, or is not the local zone on that date", _ADD_OFFSET)


def _parse_spelling(text: str) -> datetime:
    """dateutil guesses whatever is missing or unclear. So it is made to guess in two ways, which must agree."""
    from dateutil import parser

    starts_with_year = bool(re.match(r"\d{4}", text))
    one = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
    other = parser.parse(text, default=datetime(2004, 3, 2), tzinfos=_zone, dayfirst=not starts_with_year)
    if one != other or str(one.year) not in text:
        raise InputError(f"the date '{text}' is ambiguous or incomplete", _EXAMPLE)
    weekday = re.search(rf"(?i)\b({'|'.join(_WEEKDAYS)})", text)
    if weekday and _WEEKDAYS.index(weekday[1].title()) != one.weekday():
        raise InputError(f"'{text}' is not a date: that day is a {one:%A}", _EXAMPLE)
    return _in_named_zone(one)


def _check_plainness(text: str) -> None:
    """Refuse what the parsers would take in a way that few people mean."""
    if text.isdigit() and len(text) != len("20380119"):
        raise InputError(f"the date '{text}' is ambiguous", f"For seconds since 1970, write @{text}. {_EXAMPLE}")
    if re.search(r"(?i)(?<![a-z])(z|utc?|gmt|[a-z]{1,3}[sd]t) *[+-] *\d", text):
        raise InputError(
            f"the zone in '{text}' is ambiguous: programs disagree on whether it is east or west of UTC", _ADD_OFFSET
        )
    if re.fullmatch(r"\d{4}-?\d\d-?\d\d *[+-].*", text):
        raise InputError(f"the date '{text}' is ambiguous, as it has an offset but no time", _ADD_OFFSET)
    if re.search(r":\d\d(\.\d+)? *[+-]\d\d:?[6-9]\d$", text):
        raise InputError(f"'{text}' is not a date: its offset has more than 59 minutes", _ADD_OFFSET)


def _parse(text: str) -> datetime:
    _check_plainness(text)
    text = re.sub(r"^(\d{4}-\d\d-\d\d) ?(?=Z$|UTC$|GMT$)", r"\1 00:00 ", text)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    try:
        return _parse_spelling(text)
    except (ValueError, ArithmeticError) as error:
        cause = error.__cause__ or "the format is not recognised"
        raise InputError(f"'{text}' is not a date: {cause}", _EXAMPLE) from None


def _in_local_zone(naive: datetime) -> datetime:
    first, second = (naive.replace(fold=fold).astimezone() for fold in (0, 1))
    if first.replace(tzinfo=None) != naive:
        raise InputError(f"{naive} does not exist in the local time zone: a clock change skips it", _ADD_OFFSET)
    if first != second:
        raise InputError(
            f"{naive} is ambiguous in the local time zone: a clock change makes it occur twice", _ADD_OFFSET
        )
    return first


def date_ns(given: Date) -> int:
    """Nanoseconds since 1970. A number is seconds since then, and a date without a zone is in local time."""
    if isinstance(given, int | float):
        if not 0 <= given < _END.timestamp():
            raise _out_of_range(given)
        return round(Fraction(given) * SECOND)
    if isinstance(given, str):
        text = given.strip()
        if len(text) > _LONGEST_TEXT:
            raise InputError(f"a date has at most {_LONGEST_TEXT} characters", _EXAMPLE)
        if re.fullmatch(r"@[+-]?[0-9]+(\.[0-9]+)?", text):
            return check_range(round(Fraction(text[1:]) * SECOND), text)
    moment = _parse(text) if isinstance(given, str) else given
    if not EPOCH.year - 1 <= moment.year <= _END.year:
        raise _out_of_range(given)
    return check_range(_nanoseconds(moment if moment.tzinfo else _in_local_zone(moment)), given)
