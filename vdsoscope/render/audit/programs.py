"""The text of `audit PATH`: one screen for a program, its own code apart from its libraries'."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget, ProgramAudit
from vdsoscope.render.audit.folders import show_in_brief
from vdsoscope.render.audit.parts import MOST_NAMES, gap_lines, labelled, show_this_machine, some
from vdsoscope.render.next_steps import Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

_MOST_IN_DETAIL = 3  # programs
_MOST_PLACES = 2
_VERDICTS = {
    "vdso": "Can call {} through the vDSO, unseen by strace and seccomp",
    "vsyscall": "Can call {} through the vsyscall page, unseen by strace",
    "io_uring": "Can do I/O through io_uring, unseen by strace: {}",
    "rseq": "Can read its CPU number from memory, without a call: {}",
    "instruction": "Can execute {}, which no tracer sees",
    "shared-data": "Can read KUSER_SHARED_DATA, the Windows counterpart of [vvar]: {}",
    "syscall": "Can make raw syscalls, which strace does see: {}",
}
_UNKNOWN_NUMBER = "a syscall chosen at run time"


def _commonest_first(names: Iterable[str]) -> list[str]:
    return [name for name, _ in Counter(names).most_common()]


def _names(screen: Screen, findings: Sequence[AuditFinding], most: int = MOST_NAMES) -> str:
    names = _commonest_first(finding.name for finding in findings if finding.name)
    if any(finding.name is None for finding in findings):
        names.append(_UNKNOWN_NUMBER)
    return some(screen, names, most)


def _brief(symbol: str) -> str:
    """Without a C++ function's parameters."""
    return symbol.replace("(anonymous namespace)::", "").partition("(")[0] if "::" in symbol else symbol


def _by_kind(findings: Iterable[AuditFinding]) -> dict[str, list[AuditFinding]]:
    groups: dict[str, list[AuditFinding]] = {}
    for finding in findings:
        groups.setdefault(finding.kind, []).append(finding)
    return groups


def _where(findings: Sequence[AuditFinding]) -> str:
    sites = count(len({(finding.object, finding.address) for finding in findings}), "place")
    if all(finding.evidence == "string" for finding in findings):
        return "The only evidence is a string in the file"
    symbols = _commonest_first(_brief(f.symbol) for f in findings if f.symbol and f.evidence != "string")
    if not symbols:
        return f"Found in {sites}"
    if len(symbols) <= _MOST_PLACES and all(finding.symbol for finding in findings):
        return f"Found in {sites}, in {' and '.join(symbols)}"
    return f"Found in {sites}, for example in {min(symbols[:MOST_NAMES], key=len)}"


def _has_another_way(in_page: Sequence[AuditFinding], every: Sequence[AuditFinding]) -> bool:
    """libjvm.so, for one, keeps the vsyscall page for a libc that has no sched_getcpu."""
    others = {(f.object, (f.name or "").removeprefix("sched_")) for f in every if f.kind in ("vdso", "rseq")}
    return all(not finding.in_libc and (finding.object, finding.name) in others for finding in in_page)


def _own_code(screen: Screen, target: AuditTarget, has_exclusions: bool) -> None:
    own = [finding for finding in target.findings if finding.own]
    runtimes = {finding.object for finding in own}.intersection(target.libraries)
    title = f"In its interpreter, {target.interpreter}" if target.interpreter else "In its own code"
    screen.heading(" and ".join([title, *sorted(map(os.path.basename, runtimes))]), gap=False)
    for kind, found in _by_kind(f for f in own if not (f.kind == "syscall" and f.in_libc)).items():
        if kind == "syscall" and not target.abi:
            labelled(screen, kind, f"Exports {count(len(found), 'syscall stub')}: {_names(screen, found)}.")
        elif kind == "syscall":
            labelled(screen, kind, f"{_VERDICTS[kind].format(_names(screen, found, 3))}.")
        else:
            doubt = " This may be only a fallback." if kind == "vsyscall" and _has_another_way(found, own) else ""
            labelled(screen, kind, f"{_VERDICTS[kind].format(_names(screen, found))}. {_where(found)}.{doubt}")
    needless = [finding for finding in target.needless_syscalls if finding.own]
    if by_libc := [finding for finding in needless if finding.in_libc]:
        text = f"Its libc makes syscalls for {_names(screen, by_libc)} instead of using the faster vDSO."
        labelled(screen, "slow", text, "yellow")
    if raw := [finding for finding in needless if not finding.in_libc]:
        text = f"Has raw syscalls for {_names(screen, raw)}, which the vDSO could answer faster."
        labelled(screen, "slow", text, "yellow")
    if not own and target.gaps:
        screen.line("  ", ("No findings in the part that could be checked. See the warnings for the rest.", "yellow"))
    elif not own:
        unsure = has_exclusions or bool(target.warnings or target.findings)
        screen.line(
            "  ",
            "Nothing was found in the code that was read."
            if unsure
            else ("Nothing was found that strace would miss.", "green"),
        )


def _libraries(screen: Screen, target: AuditTarget) -> None:
    groups = _by_kind(finding for finding in target.findings if not finding.own)
    if groups:
        screen.heading("In its libraries (the program may not use these parts of them)", gap=False)
    for kind, found in groups.items():
        files = _commonest_first(os.path.basename(finding.object) for finding in found)
        labelled(screen, kind, f"{_names(screen, found, 3)} (in {some(screen, files, _MOST_PLACES)})")


def _seccomp(screen: Screen, target: AuditTarget) -> None:
    if target.seccomp == "filter":
        filters = count(target.seccomp_filters, "filter") if target.seccomp_filters else "a filter"
        text = f"The process runs under {filters}, which may deny the syscall that a vDSO call falls back to."
        labelled(screen, "seccomp", text)
    elif target.seccomp == "strict":
        text = "The process runs in strict mode. It is killed if a vDSO call falls back to a syscall."
        labelled(screen, "seccomp", text, "yellow")
    elif target.seccomp == "none":
        labelled(screen, "seccomp", "The process has no seccomp filter.")


def _warnings(screen: Screen, target: AuditTarget) -> None:
    others = [warning for warning in target.warnings if warning not in target.blind_spots]
    if target.warnings:
        screen.heading("Warnings", gap=False)
    for warning in (*others, *target.blind_spots):
        screen.line("  ", (warning, "yellow"))


def _every_site(screen: Screen, target: AuditTarget) -> None:
    by_object: dict[str, list[AuditFinding]] = {}
    for finding in sorted(target.findings, key=lambda finding: not finding.own):
        by_object.setdefault(finding.object, []).append(finding)
    for name, findings in by_object.items():
        screen.heading(f"In {name}")
        rows: list[tuple[Cell, ...]] = []
        for finding in sorted(findings, key=lambda f: (KINDS.index(f.kind), f.name or "", f.address or 0)):
            label, place = finding.name or "unknown number", [hex(finding.address or 0)]
            if finding.symbol and finding.symbol != finding.name:
                place.append(f"in {_brief(finding.symbol)}")
            if finding.number is not None:
                label += f" = {finding.number:#x}"
            elif finding.via not in (None, finding.name, "syscall", "svc"):
                place.append(f"via {finding.via}")
            if finding.aliases:
                place.append(f"also named {', '.join(finding.aliases)}")
            rows.append(((finding.kind, "cyan"), label, (finding.evidence, "dim"), " ".join(place)))
        screen.table(rows, indent=2)


def _in_detail(screen: Screen, here: Here, target: AuditTarget, gap: bool, has_exclusions: bool) -> None:
    through = f"a script for {target.interpreter}" if target.interpreter else None
    libraries = (
        f"{len(target.libraries):,} librar{'y' if len(target.libraries) == 1 else 'ies'}" if target.libraries else None
    )
    screen.heading(f"{target.path}: {', '.join(filter(None, (through, target.abi, target.runtime, libraries)))}", gap)
    if target.aliases:
        labelled(screen, "also named", some(screen, target.aliases, _MOST_PLACES))
    _seccomp(screen, target)
    _own_code(screen, target, has_exclusions)
    _libraries(screen, target)
    show_this_machine(screen, here, [target])
    _warnings(screen, target)
    if screen.is_verbose:
        _every_site(screen, target)


def _errors(screen: Screen, result: ProgramAudit) -> None:
    """A lone target's error is the command's own."""
    unread = [target for target in result.targets if target.error]
    if len(result.targets) == 1 and result.failures:
        return
    rows = [(t.path, t.error or "", t.remedy if t.named or not screen.is_short else None) for t in unread]
    _not_read(screen, ("not audited  ", "red"), sorted(rows, key=lambda row: row[2] is None))


def _skipped(screen: Screen, result: ProgramAudit, is_gate: bool) -> None:
    named_as_gaps = {gap.subject for gap in result.gaps if is_gate}
    files = [each for each in result.passed_over if each.subject not in named_as_gaps]
    rows = [(each.subject, each.reason, None if screen.is_short else each.remedy) for each in files]
    _not_read(screen, ("skipped  ", "yellow"), rows)


def _not_read(screen: Screen, label: Cell, files: list[tuple[str, str, str | None]]) -> None:
    """Each is a path, a reason, and a remedy if that is to be shown. Files that agree in both share a line."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for path, reason, remedy in files:
        groups.setdefault((reason, remedy), []).append(path)
    for (reason, remedy), paths in groups.items():
        screen.line(label, f"{some(screen, paths, 1)}: {reason}{f'. {remedy}' if remedy else ''}")


def _next_steps(read: list[AuditTarget], pid: int | None) -> Iterator[Step]:
    """An audit shows that a program can call the vDSO. Only a trace shows whether it does, and how often."""
    if len(read) != 1:
        return
    (target,) = read
    if target.seccomp == "filter":
        yield Step("see what its seccomp filter breaks", ("audit", "--seccomp", f"pid:{pid}"))
    if not any(finding.kind == "vdso" and finding.own for finding in target.findings):
        return
    if pid is not None:
        yield Step("count the vDSO calls that it really makes", ("trace", "-c", "--duration", "5", "-p", str(pid)))
    elif target.can_run:
        path = target.path if "/" in target.path else f"./{target.path}"  # or PATH would be searched
        yield Step("run it and count the vDSO calls that it really makes", ("trace", "-c", "--", path))


def _what_verbose_adds(screen: Screen, result: ProgramAudit, is_summary: bool) -> str | None:
    if is_summary:
        return "Add -v to see each file in detail, or --fail-on KIND to list the files with that kind of finding."
    if any(target.findings for target in result.targets):
        return "Add -v to list every finding with its address."
    has_lists = result.passed_over or result.excluded or any(t.aliases or t.error for t in result.targets)
    return "Add -v for more detail." if screen.is_short and has_lists and not result.failures else None


def show_programs(screen: Screen, result: ProgramAudit, here: Here, pid: int | None, is_gate: bool = False) -> None:
    """A gate names what could not be audited among its gaps, so that is not said here too."""
    read = [target for target in result.targets if not target.error]
    is_summary = len(read) > _MOST_IN_DETAIL and not screen.is_verbose
    if not result.targets:
        screen.line("No program is left to audit." if result.excluded else "No programs were found there.")
    elif is_summary:
        show_in_brief(screen, here, read)
    else:
        for n, target in enumerate(read):
            _in_detail(screen, here, target, gap=n > 0, has_exclusions=bool(result.excluded))
    if not is_gate:
        _errors(screen, result)
    _skipped(screen, result, is_gate)
    if result.excluded:
        screen.line(("excluded  ", "yellow"), some(screen, result.excluded, _MOST_PLACES))
    if not screen.is_verbose and (hint := _what_verbose_adds(screen, result, is_summary)):
        screen.line((hint, "dim"))
    if not is_gate:
        show_next(screen, _next_steps(read, pid))


def show_failures(screen: Screen, result: ProgramAudit) -> None:
    targets = {target.path: target for target in result.targets}
    for failure in result.failures:
        if not failure.kinds:
            continue
        found = [finding for finding in targets[failure.path].findings if finding.kind in failure.kinds]
        text = f"{failure.path} uses {', '.join(failure.kinds)}"
        if not any(finding.own for finding in found):
            libraries = some(screen, (os.path.basename(finding.object) for finding in found), _MOST_PLACES)
            text = f"{failure.path} loads a library that uses {', '.join(failure.kinds)}: {libraries}"
        elif failure.kinds == ("vsyscall",) and _has_another_way(found, targets[failure.path].findings):
            text += ", perhaps only as a fallback"
        screen.line(("FAILED  ", "red"), text)


def show_gaps(screen: Screen, result: ProgramAudit) -> None:
    for line in gap_lines(result.gaps):
        screen.line(("NOT CHECKED  ", "yellow"), line)
