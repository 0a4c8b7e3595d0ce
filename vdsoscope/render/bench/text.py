"""The text of `bench`."""

import math
from typing import TYPE_CHECKING

from vdsoscope.render.screen import Cell, Screen

if TYPE_CHECKING:
    from vdsoscope.commands.bench.results import Benchmark, BenchmarkComparison, Cost, CostChange


_IN_MATRIX = ("vdso", "libc", "syscall")
_WHAT_IT_IS = {
    "function-call": "an empty function: the floor",
    "vdso": "a direct call into the vDSO",
    "libc": "the same call as programs make it, through libc",
    "syscall": "the syscall instruction: the least that a fallback costs",
    "int80": "the software interrupt of old 32-bit programs",
    "sysenter": "Intel's fast entry for 32-bit programs",
    "kernel-vsyscall": "__kernel_vsyscall, with the CPU's best 32-bit entry",
    "vsyscall": "the legacy page: a page fault that the kernel emulates",
    "sud-allow": "a syscall that Syscall User Dispatch lets through",
    "sud-trap": "one that it traps to a signal handler, as in Wine",
    "seccomp": "a syscall under a filter, as in a container",
    "ptrace": "a syscall that stops for a tracer, as under strace",
    "io_uring": "a no-op in a ring; a batch shares one kernel entry",
}


def label(cost: "Cost | CostChange", with_call: bool = False) -> str:
    call = cost.call.replace("CLOCK_", "") if with_call or cost.call not in ("gettimeofday", "empty", "nop") else ""
    extras = "i386" * (cost.abi == "i386"), call, f"batch {cost.batch}" * (cost.mechanism == "io_uring")
    return " ".join(filter(None, (cost.mechanism, *extras)))


def headline(result: "Benchmark") -> "list[Cost]":
    """Like with like, cheapest first."""
    rows = [cost for cost in result.results if cost.call in ("gettimeofday", "getpid", "empty", "nop")]
    return sorted(rows, key=lambda cost: cost.ns or math.inf)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{1 if abs(value) < 100 else 0}f}"


def _spread(cost: "Cost") -> Cell:
    from vdsoscope.commands.bench.report import NOISY

    return "" if cost.spread is None else (f"{cost.spread:.0%}", "yellow" if cost.spread > NOISY else "dim")


def _show_headline(screen: Screen, result: "Benchmark") -> None:
    costs = headline(result)
    screen.heading("One gettimeofday by each mechanism (io_uring: one no-op of a batch)")
    longest = max(math.log(1 + (cost.ns or 0)) for cost in costs)
    block = "\u2588" if (screen.stream.encoding or "").lower().startswith("utf") else "#"
    rows: list[tuple[Cell, ...]] = [
        (label(c), _number(c.ns), _number(c.cycles), _spread(c), _number(c.ratio),
         (block * max(1, round(22 * math.log(1 + c.ns) / longest)), "cyan"))
        for c in costs if c.ns
    ]  # fmt: skip
    screen.table(rows, ("mechanism", ">ns", ">cycles", ">spread", ">x vDSO", "log scale"), indent=2)
    if over := [f"{c.mechanism} {c.overhead_ns:+,.1f} ns" for c in costs if c.overhead_ns is not None]:
        screen.line("  Over the plain syscall: ", ", ".join(over))


def _show_mechanisms(screen: Screen, result: "Benchmark") -> None:
    screen.heading("What each mechanism is")
    in_order = dict.fromkeys(cost.mechanism for cost in (*headline(result), *result.results))
    screen.table([(name, (_WHAT_IT_IS[name], "dim")) for name in in_order], indent=2)


def _show_matrix(screen: Screen, result: "Benchmark") -> None:
    table: dict[str, dict[str, Cost]] = {}
    for cost in result.results:
        if cost.mechanism in _IN_MATRIX and cost.abi != "i386" and cost.call != "getpid":
            table.setdefault(cost.call, {})[cost.mechanism] = cost
    if columns := [name for name in _IN_MATRIX if any(name in row for row in table.values())]:
        screen.heading("Every function and clock: ns, and spread")
        rows = [
            [
                call.replace("CLOCK_", ""),
                *(cell for name in columns for cell in (_number(row[name].ns), _spread(row[name]))),
            ]
            for call, row in table.items()
        ]
        screen.table(rows, ("call", *(title for name in columns for title in (f">{name}", ">"))), indent=2)
    shown = {*headline(result), *(cost for row in table.values() for cost in row.values())}
    if rest := [cost for cost in result.results if cost not in shown and cost.ns]:
        screen.line()
        screen.table([(label(c), _number(c.ns), _spread(c)) for c in rest], ("others", ">ns", ">spread"), indent=2)


def _show_indirect(screen: Screen, result: "Benchmark") -> None:
    screen.heading("The user code after a call: ns for each pass of the same work")
    found = result.indirect or ()
    rows = [(each.work, each.after, *(f"{ns:,.0f}" for ns in each.passes_ns[:6])) for each in found]
    screen.table(rows, ("work", "after", *(f">pass {n}" for n in range(1, 7))), indent=2)
    for each in (each for each in found if each.after != "nothing"):
        verdict = f"within the noise ({each.extra_ns[0]:+,.1f} ns, noise {each.noise_ns:,.1f})"
        if each.significant:
            end = f"gone by pass {each.recovered_after + 1}" if each.recovered_after else "not gone by the last"
            verdict = f"{each.extra_ns[0]:+,.1f} ns in the first pass (noise {each.noise_ns:,.1f})"
            verdict += f", {end}" * (each.extra_ns[0] > 0)
        counted = f"; {each.extra_events:+,.1f} {each.counter}" if each.counter else ""
        screen.line(f"  {each.work} after {each.after}: ", (verdict + counted, "yellow" if each.significant else "dim"))
    if not any(each.counter for each in found):
        screen.line("  ", ("No hardware counters are available here.", "dim"))


def _show_comparison(screen: Screen, comparison: "BenchmarkComparison") -> None:
    screen.heading("Settings that differ from the saved run")
    for each in comparison.settings:
        saved, now = ("unknown" if value is None else value or "none" for value in (each.saved, each.now))
        screen.line(f"  {each.name}: ", f"{saved} then, {now} now")
    if not comparison.settings:
        screen.line("  none")
    screen.heading("Beside the saved run")
    rows: list[tuple[Cell, ...]] = [
        (label(c, with_call=True), _number(c.saved_ns), _number(c.ns),
         (f"{c.ratio:.2f}", "red" if c.ratio > 1.15 else "green" if c.ratio < 0.87 else "") if c.ratio else "")
        for c in comparison.results if c.ns or c.saved_ns
    ]  # fmt: skip
    screen.table(rows, ("", ">saved ns", ">now ns", ">ratio"), indent=2)


def show_bench(screen: Screen, result: "Benchmark") -> None:
    machine = result.machine
    screen.heading(f"{machine.cpu or 'Unknown CPU'}, Linux {machine.kernel}", gap=False)
    facts = f"clocksource {machine.clocksource or 'unknown'}, hypervisor {machine.hypervisor or 'unknown'}"
    screen.line(f"{facts}; fastest of {result.rounds} rounds on CPU {result.pinned_to}")
    _show_headline(screen, result)
    _show_mechanisms(screen, result)
    if result.comparison:
        _show_comparison(screen, result.comparison)
    else:
        _show_matrix(screen, result)
    missing: dict[str, list[str]] = {}
    for cost in (cost for cost in result.results if cost.reason):
        missing.setdefault(cost.reason or "", []).append(label(cost))
    if missing:
        screen.heading("Cannot run here")
    for reason, labels in missing.items():
        screen.line("  ", f"{', '.join(labels)}: {reason}")
    screen.heading("Mitigations that a kernel entry pays for")
    screen.table([(each.name, each.effect) for each in result.mitigations], indent=2)
    if not result.mitigations_known:
        screen.line("  ", "not known: /sys/devices/system/cpu/vulnerabilities cannot be read here")
    elif not result.mitigations:
        screen.line("  ", "none that the kernel reports")
    if result.indirect:
        _show_indirect(screen, result)
    if result.noisy:
        screen.line()
        screen.line(
            (
                (
                    "The machine was too noisy: most rounds ran over 15% slower than the fastest. "
                    "Try again when it is idle."
                ),
                "yellow",
            )
        )
