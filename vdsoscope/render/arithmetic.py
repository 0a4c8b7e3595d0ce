"""How a time comes from the data page, for `vvar` and for a stepped call."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vdsoscope.host.datapage.decode import ClockCheck
    from vdsoscope.listing.results import PathArithmetic


def exact_seconds(ns: int) -> str:
    return f"{'-' * (ns < 0)}{abs(ns) // 10**9}.{abs(ns) % 10**9:09}"


def arithmetic_rows(
    terms: "ClockCheck | PathArithmetic", delta: int | None = None, counter: str | None = None
) -> list[tuple[str, str]]:
    """`delta` is what the kernel's code made of the difference, and `counter` a hypervisor's clock, if known."""
    rows = [("time", "= base.sec + base.nsec ns"), ("", f"= {terms.base_seconds} + {terms.base_fraction} ns")]
    if terms.cycles is not None and terms.cycle_last is not None:
        rows = [("delta", f"= {counter or 'counter'} - cycle_last = {terms.cycles} - {terms.cycle_last}")]
        difference = terms.cycles - terms.cycle_last
        if delta is None:
            delta = difference
        if delta != difference:
            rows.append(("", f"  which the kernel takes as {delta}"))
        rows += [
            ("time", "= base.sec + ((base.nsec + delta * mult) >> shift) ns"),
            ("", f"= {terms.base_seconds} + (({terms.base_fraction} + {delta} * {terms.mult}) >> {terms.shift}) ns"),
        ]
    if terms.namespace_offset_ns:
        rows.append(("", f"  + the namespace's {exact_seconds(terms.namespace_offset_ns)} s"))
    return [*rows, ("", f"= {exact_seconds(terms.computed_ns)}")]
