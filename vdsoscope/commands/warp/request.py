"""Assemble and check what the user has asked for, before anything runs."""

import re
import time
from typing import NamedTuple

from vdsoscope.commands.warp.amounts import Duration, checked_rate, duration_ns
from vdsoscope.commands.warp.dates import Date, check_range, date_ns
from vdsoscope.errors import InputError

_SPEC_REMEDY = "Write it as +14d, '@2020-12-24 20:30:00' or '+2y x10'."


class Clock(NamedTuple):
    """How the warp's clock starts."""

    date_ns: int | None = None
    offset_ns: int = 0  # from the true date, if there is no `date_ns`
    is_frozen: bool = False
    rate: float = 1


class Request(NamedTuple):
    clock: Clock
    warps_files: bool = False
    skips_idle_time: bool = False
    seed: int | None = None
    is_steered: bool = False  # the clock may be changed while it runs


class Change(NamedTuple):
    """Of a running warp. With nothing set, it only asks for the time."""

    date_ns: int | None = None
    step_ns: int = 0
    advance_ns: int = 0
    rate: float | None = None
    is_frozen: bool | None = None


def _clock(at: Date | None, offset: Duration | None, freeze: bool, rate: str | float | None) -> Clock:
    if at is not None and offset is not None:
        raise InputError("--at and --offset both say where the clock starts", "Give one of them, as in --offset +31d.")
    offset_ns = 0 if offset is None else duration_ns(offset)
    check_range(time.time_ns() + offset_ns, f"{offset} from now")
    return Clock(None if at is None else date_ns(at), offset_ns, freeze, 1 if rate is None else checked_rate(rate))


def _clock_of_spec(spec: str) -> Clock:
    """faketime's form: an offset, a date that ticks or a frozen date, and then perhaps a rate."""
    start, rate = spec.strip(), None
    if found := re.fullmatch(r"(?:(.*) )?x([0-9.,]+)", start):
        start, rate = (found[1] or "+0").strip(), found[2].replace(",", ".")
    if re.search(r"(^| )i[0-9.,]+$", start):
        raise InputError(f"-f '{spec}' advances the clock on each read, which warp does not support", _SPEC_REMEDY)
    if start.startswith(("+", "-")):
        return _clock(None, start.replace(",", "."), False, rate)
    if not re.match(r"@?\d{4}-", start):
        raise InputError(f"-f '{spec}' is neither an offset nor a date", _SPEC_REMEDY)
    return _clock(start.removeprefix("@"), None, not start.startswith("@"), rate)


def make_request(
    *,
    at: Date | None = None,
    offset: Duration | None = None,
    freeze: bool = False,
    rate: str | float | None = None,
    spec: str | None = None,
    files: bool = False,
    skip_idle: bool = False,
    seed: int | None = None,
    is_steered: bool = False,
) -> Request:
    has_own_clock = freeze or any(each is not None for each in (at, offset, rate))
    if spec is not None and has_own_clock:
        raise InputError(
            "-f cannot be combined with --at, --offset, --freeze or --rate", "Use either -f or those options."
        )
    if seed is not None and not 0 <= seed < 2**64:
        raise InputError(f"the seed {seed} is out of range", "Give a number from 0 to 2^64 - 1, as in --seed 7.")
    clock = _clock(at, offset, freeze, rate) if spec is None else _clock_of_spec(spec)
    return Request(clock, files, skip_idle, seed, is_steered)


def make_change(
    *,
    at: Date | None = None,
    step: Duration | None = None,
    advance: Duration | None = None,
    rate: str | float | None = None,
    freeze: bool = False,
    thaw: bool = False,
) -> Change:
    if at is not None and step is not None:
        raise InputError("--at and --step both set the date", "Give one of them, as in --step +1h.")
    if freeze and thaw:
        raise InputError("--freeze and --thaw contradict each other", "Give one of them.")
    advance_ns = 0 if advance is None else duration_ns(advance)
    if advance_ns < 0:
        raise InputError("the clock cannot advance backwards", "To set the date back, use a step, as in --step -1h.")
    return Change(
        date_ns=None if at is None else date_ns(at),
        step_ns=0 if step is None else duration_ns(step),
        advance_ns=advance_ns,
        rate=None if rate is None else checked_rate(rate),
        is_frozen=freeze if freeze or thaw else None,
    )
