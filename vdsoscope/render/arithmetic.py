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
    rows = [("time", "= sec + nsec ns"), ("", f"= {terms.base_seconds} + {terms.base_fraction} ns")]
    if terms.cycles is not None and terms.cycle_last is not None:
        rows = [("delta", f"= {counter or 'counter'} - cycle_last = {terms.cycles} - {terms.cycle_last}")]
        difference = terms.cycles - terms.cycle_last
        if delta is None:
            delta = difference
        rows.append(("", f"= {difference}"))
        if delta != difference:
            rows.append(("", f"  which the vDSO treats as {delta}"))
        rows += [
            ("time", "= sec + ((nsec + delta * mult) >> shift) ns"),
            ("", f"= {terms.base_seconds} + (({terms.base_fraction} + {delta} * {terms.mult}) >> {terms.shift}) ns"),
        ]
    if terms.namespace_offset_ns:
        rows.append(("", f"  + the namespace's {exact_seconds(terms.namespace_offset_ns)} s"))
    return [*rows, ("", f"= {exact_seconds(terms.computed_ns)}")]


def scaling_in_words(terms: "ClockCheck | PathArithmetic") -> str | None:
    """None for a coarse clock, which reads no counter."""
    if terms.cycles is None or not terms.mult or terms.shift is None:
        return None
    ns_per_cycle = terms.mult / 2**terms.shift
    return (
        f"One cycle is mult / 2^shift = {ns_per_cycle:.6g} ns, so the counter runs at {1000 / ns_per_cycle:,.0f} MHz. "
        f"nsec is stored shifted left by {terms.shift} bits; unshifted, it is {terms.base_fraction >> terms.shift} ns."
    )
