"""The text of `bench`."""

import math
from typing import TYPE_CHECKING

from vdsoscope.render.next_steps import DOCTOR, Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.bench.aftermath import Aftermath
    from vdsoscope.commands.bench.results import Benchmark, BenchmarkComparison, Cost, CostChange


_IN_MATRIX = ("vdso", "libc", "syscall")
_MAIN_ROWS = ("vdso", "syscall", "syscall getpid", "seccomp", "ptrace", "io_uring batch 64")  # by their labels
_CHANGED = 1.15  # a smaller ratio between two runs is not worth a look
_NO_SAVING = 0.8  # of the syscall's time; a vDSO call that takes more has probably made the syscall
_SPREAD = "ns is the fastest of many rounds. spread is how much slower a typical round was.", "dim"
_WHAT_IT_IS = {
    "function-call": "an empty function, as a baseline",
    "vdso": "a direct call into the vDSO",
    "libc": "the same call through libc, as programs make it",
    "syscall": "an ordinary syscall into the kernel",
    "int80": "the software interrupt that old 32-bit programs use",
    "sysenter": "Intel's fast syscall instruction for 32-bit programs",
    "kernel-vsyscall": "a 32-bit syscall through the vDSO's __kernel_vsyscall",
    "vsyscall": "a call to the legacy page, which the kernel emulates",
    "sud-allow": "a syscall that Syscall User Dispatch lets through",
    "sud-trap": "a syscall that is trapped to a signal handler, as in Wine",
    "seccomp": "a filtered syscall, as in a container",
    "ptrace": "a traced syscall, as under strace",
    "io_uring": "an empty operation, sent in batches",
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


def _is_noisy(cost: "Cost") -> bool:
    from vdsoscope.commands.bench.report import NOISY

    return cost.spread is not None and cost.spread > NOISY


def _spread(cost: "Cost") -> Cell:
    return "" if cost.spread is None else (f"{cost.spread:.0%}", "yellow" if _is_noisy(cost) else "dim")


def _main_rows(result: "Benchmark") -> "list[Cost]":
    """Those of a short answer. A mechanism that the user has chosen with --only is never left out."""
    timed = {label(cost): cost for cost in headline(result) if cost.ns}
    if {cost.mechanism for cost in result.results} != set(_WHAT_IT_IS):
        return list(timed.values())
    return [timed[name] for name in _MAIN_ROWS if name in timed]


def _show_answer(screen: Screen, result: "Benchmark") -> list[Step]:
    """Returns what to run next."""
    ns = {label(cost): cost.ns for cost in headline(result)}
    vdso, syscall, entry = ns.get("vdso"), ns.get("syscall"), ns.get("syscall getpid")
    if not (vdso and syscall):
        return []
    screen.heading(
        f"gettimeofday takes {_number(vdso)} ns through the vDSO and {_number(syscall)} ns as a syscall.", gap=False
    )
    if entry:
        screen.line(f"Just entering and leaving the kernel takes about {_number(entry)} ns (measured with getpid).")
    is_slow = vdso > _NO_SAVING * syscall
    if is_slow:
        screen.line(("The vDSO saves little or nothing here. It probably falls back to the syscall.", "yellow"))
    screen.line()
    return [DOCTOR] * is_slow


def _show_main_rows(screen: Screen, result: "Benchmark") -> None:
    def meaning(cost: "Cost") -> str:
        if (cost.mechanism, cost.abi) == ("vdso", "i386"):
            return "the same call from a 32-bit program"
        return "a syscall that does almost no work" if cost.call == "getpid" else _WHAT_IT_IS[cost.mechanism]

    rows: list[tuple[Cell, ...]] = [
        (label(c), _number(c.ns), _number(c.ratio), _spread(c), (meaning(c), "dim")) for c in _main_rows(result)
    ]
    if rows:
        screen.table(rows, ("mechanism", ">ns", ">/ vdso", ">spread", ""))
        screen.line(_SPREAD)
    else:
        screen.line("Nothing could be timed.")


def _show_headline(screen: Screen, result: "Benchmark") -> None:
    costs = headline(result)
    screen.heading("The cost of one gettimeofday by each mechanism (for io_uring, of one no-op)")
    longest = max(math.log(1 + (cost.ns or 0)) for cost in costs)
    block = "\u2588" if (screen.stream.encoding or "").lower().startswith("utf") else "#"
    rows: list[tuple[Cell, ...]] = [
        (label(c), _number(c.ns), _number(c.cycles), _spread(c), _number(c.ratio),
         (block * max(1, round(22 * math.log(1 + c.ns) / longest)), "cyan"))
        for c in costs if c.ns
    ]  # fmt: skip
    screen.table(rows, ("mechanism", ">ns", ">cycles", ">spread", ">/ vdso", "log scale"), indent=2)
    screen.line("  ", _SPREAD)
    if over := [f"{c.mechanism} {c.overhead_ns:+,.1f} ns" for c in costs if c.overhead_ns is not None]:
        screen.line("  Extra cost over a plain syscall: ", ", ".join(over))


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
        screen.heading("The cost of each function and clock, in ns, with its spread")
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


def _slowdown(each: "Aftermath") -> str:
    extra, noise = each.extra_ns[0], f"noise is {each.noise_ns:,.1f} ns"
    if not each.significant:
        return f"no measurable change ({extra:+,.1f} ns; {noise})"
    text = f"the first pass is {abs(extra):,.1f} ns {'slower' if extra > 0 else 'faster'} ({noise})"
    if extra < 0:
        return text
    if each.recovered_after:
        return f"{text}; back to normal by pass {each.recovered_after + 1}"
    return f"{text}; still slower in the last pass"


def _show_indirect(screen: Screen, result: "Benchmark") -> None:
    screen.heading("How much a call slows the code that runs after it")
    found = result.indirect or ()
    if not screen.is_short:
        screen.line("  ", "The same work is repeated after each call. These are the times of its passes, in ns.")
        rows = [(each.work, each.after, *(f"{ns:,.0f}" for ns in each.passes_ns[:6])) for each in found]
        screen.table(rows, ("work", "after", *(f">pass {n}" for n in range(1, 7))), indent=2)
    for each in (each for each in found if each.after != "nothing"):
        counted = f"; {each.extra_events:+,.1f} {each.counter}" if each.counter else ""
        style = "yellow" if each.significant else "dim"
        screen.line(f"  {each.work} after {each.after}: ", (_slowdown(each) + counted, style))
    if not any(each.counter for each in found):
        screen.line("  ", ("Misses were not counted: no hardware counters are available here.", "dim"))


def _colour_of(ratio: float) -> str:
    return "red" if ratio > _CHANGED else "green" if ratio < 1 / _CHANGED else ""


def _show_comparison(screen: Screen, result: "Benchmark", comparison: "BenchmarkComparison") -> None:
    screen.heading("Settings that differ from the saved run", gap=not screen.is_short)
    for each in comparison.settings:
        saved, now = ("unknown" if value is None else value or "none" for value in (each.saved, each.now))
        screen.line(f"  {each.name}: ", f"{saved} then, {now} now")
    if not comparison.settings:
        screen.line("  none")
    screen.heading("Compared with the saved run")
    every = [(c, cost) for c, cost in zip(comparison.results, result.results, strict=True) if c.ns or c.saved_ns]
    main = _main_rows(result) if screen.is_short else result.results
    rows: list[tuple[Cell, ...]] = [
        (label(c, with_call=True), _number(c.saved_ns), _number(c.ns), _spread(cost),
         (f"{c.ratio:.2f}", _colour_of(c.ratio)) if c.ratio else "")
        for c, cost in every if cost in main or not c.ratio or _colour_of(c.ratio)
    ]  # fmt: skip
    screen.table(rows, ("", ">saved ns", ">now ns", ">spread", ">now / saved"), indent=2)
    if rest := len(every) - len(rows):
        screen.line("  ", f"{count(rest, 'other row')} changed by {_CHANGED - 1:.0%} or less.")


def _failing_clocks(result: "Benchmark") -> dict[str, str]:
    """The clocks that fail alike in every row, with the reason. libc's reason is the same but for the errno."""
    reasons: dict[str, list[str]] = {}
    for cost in result.results:
        if clock := cost.call.partition(":")[2]:
            reasons.setdefault(clock, []).append(cost.reason or "")
    fullest = {clock: max(found, key=len) for clock, found in reasons.items() if all(found)}
    return {clock: reason for clock, reason in fullest.items() if all(map(reason.startswith, reasons[clock]))}


def _show_missing(screen: Screen, result: "Benchmark") -> None:
    clocks = _failing_clocks(result)
    missing: dict[str, list[str]] = {}
    for clock, reason in clocks.items():
        missing.setdefault(reason, []).append(clock.removeprefix("CLOCK_"))
    for cost in result.results:
        if cost.reason and cost.call.partition(":")[2] not in clocks:
            missing.setdefault(cost.reason, []).append(label(cost))
    if missing:
        screen.heading("Cannot run here")
    for reason, labels in missing.items():
        screen.line("  ", f"{', '.join(labels)}: {reason}")


def _show_mitigations(screen: Screen, result: "Benchmark") -> None:
    screen.heading("CPU mitigations that add to the cost of entering the kernel")
    screen.table([(each.name, each.effect) for each in result.mitigations], indent=2)
    if not result.mitigations_known:
        screen.line("  ", "not known: /sys/devices/system/cpu/vulnerabilities cannot be read here")
    elif not result.mitigations:
        screen.line("  ", "none that the kernel reports")


def _noise_warning(result: "Benchmark", is_short: bool) -> str | None:
    from vdsoscope.commands.bench.report import NOISY

    if result.noisy:
        return (
            f"The machine was too noisy: most rounds ran over {NOISY:.0%} slower than the fastest. "
            "Try again when it is idle."
        )
    if noisy := sum(map(_is_noisy, result.results)):
        timed = count(sum(cost.ns is not None for cost in result.results), "figure") + " that -v shows" * is_short
        return f"{noisy} of the {timed} {'is' if noisy == 1 else 'are'} noisy, with a spread over {NOISY:.0%}."
    return None


def _show_every_figure(screen: Screen, result: "Benchmark") -> None:
    machine = result.machine
    screen.heading(f"{machine.cpu or 'Unknown CPU'}, Linux {machine.kernel}", gap=False)
    facts = f"clocksource {machine.clocksource or 'unknown'}, hypervisor {machine.hypervisor or 'unknown'}"
    screen.line(f"{facts}; fastest of {result.rounds} rounds on CPU {result.pinned_to}")
    _show_headline(screen, result)
    _show_mechanisms(screen, result)
    if not result.comparison:
        _show_matrix(screen, result)


def show_bench(screen: Screen, result: "Benchmark") -> None:
    steps = _show_answer(screen, result)
    if not screen.is_short:
        _show_every_figure(screen, result)
    elif not result.comparison:
        _show_main_rows(screen, result)
    if result.comparison:
        _show_comparison(screen, result, result.comparison)
    _show_mitigations(screen, result)
    if result.indirect:
        _show_indirect(screen, result)
    _show_missing(screen, result)
    warning = _noise_warning(result, screen.is_short)
    if warning or screen.is_short:
        screen.line()
    if warning:
        screen.line((warning, "yellow"))
    if screen.is_short:
        screen.line(("Add -v for the rest of the figures and the details of this machine.", "dim"))
    show_next(screen, steps)
