"""The text of `vvar`."""

import itertools
from typing import TYPE_CHECKING

from vdsoscope.render.arithmetic import arithmetic_rows, exact_seconds, scaling_in_words
from vdsoscope.render.next_steps import DOCTOR, Step
from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from vdsoscope.host.datapage.decode import Vvar


def _show_raw(screen: Screen, raw: bytes) -> None:
    screen.line(("The page matches no known layout. These are its raw bytes, without the rows of zeros.", "yellow"))
    for at, row in zip(itertools.count(0, 16), (raw[at : at + 16] for at in range(0, len(raw), 16))):
        if any(row):
            screen.line((f"  {at:04x}  ", "dim"), row.hex(" "))


def _offsets(page: "Vvar") -> str:
    namespace = page.time_namespace
    if namespace is None:
        return "none"
    return f"monotonic {exact_seconds(namespace.monotonic_ns)} s, boottime {exact_seconds(namespace.boottime_ns)} s"


def _show_process(screen: Screen, page: "Vvar") -> None:
    if page.time_namespace:
        screen.line((f"Process {page.pid} is in a time namespace: {_offsets(page)}.", "bold"))
    else:
        screen.line((f"Process {page.pid} is in no time namespace: it has the machine's clocks.", "bold"))
    if page.validated:
        screen.line(("vdsoscope read the shared page itself, and added that process's offsets.", "dim"))
    screen.line()


def _show_answer(screen: Screen, page: "Vvar", slow: bool) -> None:
    if slow:
        answer = "The vDSO cannot read this clocksource, so only the coarse clocks avoid a syscall."
    elif worst_ns := max(abs(check.error_ns) for check in page.clocks):
        answer = f"The times computed from [vvar] differ from real calls by up to {worst_ns} ns."
    else:
        answer = "The times computed from [vvar] agree with real calls."
    screen.line((answer, "bold"))


def show_vvar(screen: Screen, page: "Vvar") -> None:
    if page.pid is not None:
        _show_process(screen, page)
    if not page.validated or not page.time_zone:
        _show_raw(screen, page.raw or b"")
        return
    slow = page.clock_mode_name == "none"
    _show_answer(screen, page, slow)
    screen.heading("The kernel's data in [vvar]")
    unused = " (not in use)" * slow
    generator = page.random_generator
    state = generator and f"{'ready' if generator.ready else 'not ready'}, key generation {generator.generation}"
    facts = {
        "layout": page.layout,
        "seq": page.seq,
        "clock_mode": f"{page.clock_mode} ({page.clock_mode_name or 'unknown'}){': fine clocks need a syscall' * slow}",
        "cycle_last": f"{page.cycle_last}{unused}",
        "mult, shift": f"{page.mult}, {page.shift}{unused}",
        "resolution": f"{page.resolution_ns} ns",
        "kernel time zone": f"{page.time_zone.minutes_west} minutes west of UTC, dst {page.time_zone.dst}",
        "time namespace": _offsets(page),
        "getrandom": state or "not used by this vDSO",
    }
    screen.table([((name, "dim"), str(value)) for name, value in facts.items()], indent=2)
    screen.heading("Each clock, computed from [vvar] between two real calls")
    rows = [
        (c.clock.removeprefix("CLOCK_"), exact_seconds(c.base_seconds * 10**9 + (c.base_fraction >> (c.shift or 0))),
         exact_seconds(c.computed_ns), (f"{c.error_ns} ns", "yellow" if c.error_ns else "green"))
        for c in page.clocks
    ]  # fmt: skip
    screen.table(rows, ("clock", ">at the last tick", ">computed now", ">error"), indent=2)
    check = next(c for c in page.clocks if c.clock.startswith("CLOCK_MONOTONIC"))
    screen.heading(f"The arithmetic, for {check.clock}")
    screen.table(arithmetic_rows(check), indent=2)
    before, after = exact_seconds(check.before_ns), exact_seconds(check.after_ns)
    screen.line("  ", f"Real calls returned {before} just before and {after} just after.")
    if words := scaling_in_words(check):
        screen.line("  ", words)


def after_vvar(page: "Vvar") -> list[Step]:
    return [DOCTOR] if page.clock_mode_name == "none" else []


def show_reading(screen: Screen, page: "Vvar", first: bool) -> None:
    """One line of `vvar --watch`."""
    if not page.validated:
        show_vvar(screen, page)
        return
    if first and page.pid is not None:
        _show_process(screen, page)
    if first:
        screen.line((f"{'seq':>10}  {'mode':<9} {'cycle_last':>20} {'mult':>10}  MONOTONIC_COARSE base", "dim"))
    coarse = next(check for check in page.clocks if check.clock == "CLOCK_MONOTONIC_COARSE")
    mode = page.clock_mode_name or page.clock_mode
    base = exact_seconds(coarse.computed_ns - coarse.namespace_offset_ns)
    screen.line(f"{page.seq:>10}  {mode:<9} {page.cycle_last:>20} {page.mult:>10}  {base}")
