"""The text of `audit PATH`: a verdict first, then the evidence."""

import os
import shlex
from collections import Counter

from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget, ProgramAudit
from vdsoscope.render.screen import Cell, Screen, count

_MOST_IN_DETAIL = 3
_MOST_SITES = 3
_VERDICTS = {
    "vdso": "can call the vDSO, unseen by strace and seccomp",
    "vsyscall": "can call the vsyscall page, unseen by strace",
    "io_uring": "can use io_uring, whose operations strace does not show",
    "rseq": "can read its CPU number through rseq, with no call",
    "instruction": "reads the CPU itself, with no call",
    "shared-data": "reads KUSER_SHARED_DATA, Windows' [vvar]",
    "syscall": "makes syscalls past libc's wrappers, which strace sees and LD_PRELOAD does not",
}


def _remark(here: Here, target: AuditTarget, kind: str, names: list[str]) -> str | None:
    if kind == "vsyscall":
        return (
            "On this machine that page is not mapped, so a call crashes."
            if here.vsyscall == "none"
            else "On this machine that works."
        )
    if kind != "vdso":
        return None
    verdicts = here.verdicts.get(target.abi, {})
    if slow := [name for name in names if verdicts.get(name) == "kernel"]:
        return f"On this machine {', '.join(slow)} enters the kernel: see 'vdsoscope doctor'."
    if fast := [name for name in names if verdicts.get(name) == "user-space"]:
        return f"On this machine, verified to stay in user space: {', '.join(fast)}."
    return "That could not be verified on this machine."


def _verdict(screen: Screen, here: Here, target: AuditTarget) -> None:
    for kind in KINDS:
        if not (found := [finding for finding in target.findings if finding.kind == kind]):
            continue
        names = [name for name, _ in Counter(finding.name for finding in found if finding.name).most_common()]
        names = names if target.abi or kind != "syscall" else []
        listed = ", ".join(names[:6]) + f" and {len(names) - 6:,} more" * (len(names) > 6)
        text = _VERDICTS[kind] if target.abi or kind != "syscall" else f"exports {count(len(found), 'syscall stub')}"
        weak = " Only a string says so." * all(finding.evidence == "string" for finding in found)
        remark = _remark(here, target, kind, names)
        screen.line("  ", (f"{kind:<13}", "cyan"), f"It {text}{': ' * bool(listed)}{listed}.{weak} {remark or ''}")
    if needless := sorted({finding.name or "" for finding in target.needless_syscalls}):
        screen.line(
            "  ",
            (f"{'slow':<13}", "yellow"),
            f"It makes raw syscalls where the vDSO would serve: {', '.join(needless)}.",
        )
    if not target.findings:
        screen.line("  ", ("Nothing was found that strace would miss.", "green"))


def _evidence(screen: Screen, target: AuditTarget) -> None:
    by_object: dict[str, dict[tuple[str, str | None, str], list[AuditFinding]]] = {}
    for finding in target.findings:
        by_object.setdefault(finding.object, {}).setdefault((finding.kind, finding.name, finding.evidence), []).append(
            finding
        )
    for name, groups in by_object.items():
        screen.line()
        screen.line("  ", (f"In {name}", "bold"))
        rows: list[tuple[Cell, ...]] = []
        for (kind, what, evidence), found in groups.items():
            for n, finding in enumerate(found[:_MOST_SITES]):
                label = f"{what or 'unknown number'}{'' if finding.number is None else f' = {finding.number:#x}'}"
                via = (
                    f"by {finding.via}"
                    if finding.via not in (what, "syscall", "svc") and finding.number is None
                    else None
                )
                symbol = f"in {_brief(finding.symbol)}" if finding.symbol and finding.symbol != what else None
                place = " ".join(filter(None, (hex(finding.address or 0), symbol, via)))
                rows.append(((kind, "cyan"), label, (evidence, "dim"), place) if n == 0 else ("", "", "", place))
            rows += [("", "", "", (f"and {len(found) - _MOST_SITES:,} more; --json lists all", "dim"))] * (
                len(found) > _MOST_SITES
            )
        screen.table(rows, indent=4)


def _brief(symbol: str) -> str:
    """Without a C++ function's parameters."""
    return symbol.replace("(anonymous namespace)::", "").partition("(")[0] if "::" in symbol else symbol


def _in_detail(screen: Screen, here: Here, target: AuditTarget, gap: bool) -> None:
    through = f"a script for {target.interpreter}" if target.interpreter else None
    libraries = (
        f"{len(target.libraries):,} librar{'y' if len(target.libraries) == 1 else 'ies'}" if target.libraries else None
    )
    screen.heading(f"{target.path}: {', '.join(filter(None, (through, target.abi, target.runtime, libraries)))}", gap)
    _verdict(screen, here, target)
    for warning in target.warnings:
        screen.line("  ", (f"{'warning':<13}", "yellow"), warning)
    _evidence(screen, target)


def _in_brief(screen: Screen, here: Here, targets: list[AuditTarget]) -> None:
    totals = Counter(kind for target in targets for kind in {finding.kind for finding in target.findings})
    summary = ", ".join(f"{totals[kind]:,} {kind}" for kind in KINDS if totals[kind]) or "nothing found"
    screen.heading(f"{count(len(targets), 'program')}: {summary}", gap=False)
    if totals["vdso"]:
        screen.line(_remark(here, next(t for t in targets if t.abi), "vdso", ["clock_gettime"]) or "")
    for target in targets:
        kinds = [kind for kind in KINDS if any(finding.kind == kind for finding in target.findings)]
        if kinds := kinds + ["(raw clock syscalls)"] * bool(target.needless_syscalls):
            screen.line(f"  {target.path:<30}  ", (" ".join(kinds), "cyan"))
        for warning in target.warnings:
            screen.line(f"  {target.path:<30}  ", (warning, "yellow"))
    screen.line(("Audit one file, or add --json, for the evidence.", "dim"))


def show_programs(screen: Screen, result: ProgramAudit, here: Here, pid: int | None) -> None:
    read = [target for target in result.targets if not target.error]
    if len(read) > _MOST_IN_DETAIL or not result.targets:
        _in_brief(screen, here, read)
    else:
        for n, target in enumerate(read):
            _in_detail(screen, here, target, gap=n > 0)
    for target in (target for target in result.targets if target.error and len(result.targets) > 1):
        screen.line(("not audited  ", "red"), f"{target.path}: {target.error}")
    if any(target.abi for target in read):
        what = (
            f"-p {pid}"
            if pid
            else f"-- {shlex.quote(os.path.join('.', read[0].path)) if len(read) == 1 else 'PROGRAM'}"
        )
        screen.line()
        limits = "Reading a file cannot see generated code, libraries opened with dlopen, or what libc calls by itself."
        screen.line((f"{limits} 'vdsoscope trace {what}' shows what really runs.", "dim"))


def show_failures(screen: Screen, result: ProgramAudit) -> None:
    for failure in result.failures:
        if failure.kinds:
            screen.line(("FAILED  ", "red"), f"{failure.path} uses {', '.join(failure.kinds)}")
