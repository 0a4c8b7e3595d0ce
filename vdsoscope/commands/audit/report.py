"""Analyse each file once, in parallel, and put together what each target can do."""

import glob
import multiprocessing
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from vdsoscope import progress
from vdsoscope.commands.audit import blind_spots
from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.objects import Analysis, analyse, analyse_libc
from vdsoscope.commands.audit.targets import Member, Plan, explain, plan_of_process, plans_of_paths
from vdsoscope.errors import InputError
from vdsoscope.host.process import status_of
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.libc import CLOCK_SYSCALLS
from vdsoscope.programs.libc_routes import Routes, assumed, joined
from vdsoscope.programs.program import Program, mapped
from vdsoscope.values import StrPath, suggest

UNFORESEEN = "its analysis failed, which is a fault of vdsoscope's"
MAX_PE = 512 << 20
_MUSL = re.compile(r"(ld-musl-|libc\.musl-)|libc\.so$")
_CXX = re.compile(r"lib(std)?c\+\+\.so")
_ENGINES = {"python": "Python", "libpython": "Python", "node": "Node.js", "libnode": "Node.js", "java": "Java",
            "libjvm": "Java", "perl": "Perl", "ruby": "Ruby", "libstdc++": "C++", "libc++": "C++"}  # fmt: skip
_RUNTIME_LIBRARY = re.compile(r"lib(jvm|node|perl|ruby[-.0-9]*|python[.0-9]+[a-z]?)\.so")
_SECCOMP_MODES = {"0": "none", "1": "strict", "2": "filter"}


@dataclass(frozen=True)
class AuditTarget:
    """A program, library, script or process with its libraries: its findings, or in `error` why it was not read."""

    path: str
    error: str | None
    runtime: str | None
    findings: tuple[AuditFinding, ...]
    abi: str | None
    interpreter: str | None  # of a script
    libraries: tuple[str, ...]
    warnings: tuple[str, ...]
    named: bool = field(repr=False)  # asked for by name, not found in a folder
    seccomp: str | None = None  # of a process: "none", "strict" or "filter"
    seccomp_filters: int | None = None  # how many; Linux says so from 5.9
    remedy: str | None = None  # for the error
    gaps: tuple[str, ...] = field(default=(), repr=False)  # the warnings about code that will run and was not read
    blind_spots: tuple[str, ...] = field(default=(), repr=False)  # the warnings about code that it can bring in
    can_run: bool = field(default=False, repr=False)  # by its path, on this machine

    @property
    def needless_syscalls(self) -> tuple[AuditFinding, ...]:
        """Clock syscalls, but for raw ones in an object that looks the vDSO up itself, which are its fallbacks."""
        looks_up = {f.object for f in self.findings if f.kind == "vdso" and f.evidence == "string" and not f.in_libc}
        made = (f for f in self.findings if f.kind == "syscall" and f.name in CLOCK_SYSCALLS)
        return tuple(f for f in made if f.in_libc or f.object not in looks_up)


@dataclass(frozen=True)
class AuditFailure:
    """A target that does not pass: it uses some of the kinds in `fail_on`, or it had to be read and could not be."""

    path: str
    kinds: tuple[str, ...]  # sorted; none if it could not be read
    error: str | None
    remedy: str | None = None  # for the error


@dataclass(frozen=True)
class ProgramAudit:
    """What `audit_programs` found. `failures` is empty just when the command exits 0."""

    mode: str
    targets: tuple[AuditTarget, ...]
    failures: tuple[AuditFailure, ...] = field(default=(), repr=False)


def _analyse_file(real: str, is_pe: bool, is_libc: bool = False) -> Analysis | str:
    try:
        with mapped(real) as data:
            if is_libc:
                return analyse_libc(Program(data))
            if not is_pe:
                return analyse(Program(data))
            if len(data) > MAX_PE:
                raise Damaged(f"it is larger than {MAX_PE >> 20} MiB, which is the limit for a PE file")
            from vdsoscope.commands.audit.windows_dll import analyse_pe

            return Analysis(analyse_pe(data[:]), "Windows", None)
    except (OSError, Damaged) as error:
        return explain(error)
    except Exception as error:  # one strange file must not end the audit of a thousand
        return f"{UNFORESEEN}: {error!r}"


def _in_children(files: dict[str, bool], workers: int) -> Iterator[tuple[str, Analysis | str]]:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        futures = {pool.submit(_analyse_file, *file): file[0] for file in files.items()}
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), BrokenExecutor):
                    yield futures[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _analyse_all(files: dict[str, bool]) -> dict[str, Analysis | str]:
    """lief can crash, so a PE file is always read in a child. After a crash, the rest go one by one."""
    if len(files) < 4 and not any(files.values()):
        return {real: _analyse_file(real, False) for real in files}
    results = {}
    for real, result in _in_children(files, min(len(os.sched_getaffinity(0)), len(files), 16)):
        results[real] = result
        progress.report("Auditing", len(results), len(files))
    for real in files.keys() - results.keys():
        results[real] = dict(_in_children({real: files[real]}, 1)).get(real, "reading it crashed the analysis")
    return results


def _is_libc(member: Member) -> bool:
    return bool(
        member.header and (member.header.glibc or _MUSL.match(os.path.basename(member.shown)))
    ) and not _is_ordinary(member)


def _is_ordinary(member: Member) -> bool:
    """Libraries that are not glibc, but define one of its version names."""
    return os.path.basename(member.shown).startswith(("libgcc_s", "libcrypt"))


def _is_musl(plan: Plan) -> bool:
    header = plan.members[0].header
    if header and header.interpreter:
        return "ld-musl" in header.interpreter
    return any(_MUSL.match(os.path.basename(member.shown)) for member in plan.members)


def _glibc(plan: Plan) -> int:
    return max((m.header.glibc for m in plan.members if m.header and _is_libc(m)), default=0)


def _engine(plan: Plan, main: Analysis) -> str | None:
    stems = [re.split(r"[-.0-9]", os.path.basename(name))[0] for m in plan.members for name in (m.shown, m.real)]
    return main.language or next((name for stem, name in _ENGINES.items() if stem in stems), None)


def _runtime(plan: Plan, main: Analysis) -> str:
    engine, header, glibc = _engine(plan, main), plan.members[0].header, _glibc(plan)
    libc = f"glibc 2.{glibc}" if glibc else None
    if header and _is_musl(plan):
        libc = "musl"
    elif header and "ld-linux" in (header.interpreter or ""):
        libc = libc or "glibc"
    elif header and not header.needed and not header.interpreter:
        libc = f"static {main.static_libc}" if main.static_libc else "static" if engine else "no known libc"
    return ", ".join(filter(None, (engine, libc))) or "unknown"


def _shared_routes(plan: Plan, libcs: dict[str, Analysis | str]) -> Routes | None:
    """Those of the libc that it will be given, which need not be the one that it was linked against."""
    parts = [libcs.get(member.real) for member in plan.members]
    read = [part.routes for part in parts if isinstance(part, Analysis) and part.routes]
    has_main_part = any(m.header and (m.header.soname or "").startswith("libc.so") for m in plan.members)
    if not read or any(isinstance(part, str) for part in parts) or not (has_main_part or _is_musl(plan)):
        return None
    return joined(read)._replace(is_musl=_is_musl(plan), glibc=_glibc(plan))


def _with_libc(analysis: Analysis, routes: Routes) -> Iterator[AuditFinding]:
    yield from analysis.findings
    for call in analysis.libc_calls:
        if route := routes.of(call.name or ""):
            yield replace(call, kind=route.kind, name=route.name, in_libc=True)


def _is_own(plan: Plan, member: Member) -> bool:
    return member is plan.members[0] or bool(_RUNTIME_LIBRARY.match(os.path.basename(member.shown)))


def _findings(plan: Plan, read: list[tuple[Member, Analysis]], routes: Routes) -> list[AuditFinding]:
    def is_cxx(member: Member) -> bool:
        return member is not plan.members[0] and bool(_CXX.match(os.path.basename(member.shown)))

    findings: list[AuditFinding] = []
    for member, analysis in sorted(read, key=lambda pair: is_cxx(pair[0])):
        found = list(_with_libc(analysis, routes))
        if is_cxx(member):  # like libc, it holds what few use
            used = {f.kind for f in findings if (f.via or "").startswith("std::")}
            is_clock = [f.kind != "instruction" and (f.symbol or "").endswith("::now()") for f in found]
            found = [f for f, clock in zip(found, is_clock, strict=True) if f.kind in used and (clock or not f.in_libc)]
        findings += [replace(f, object=member.shown, own=_is_own(plan, member)) for f in found]
    return sorted(findings, key=lambda finding: KINDS.index(finding.kind))


def _target(
    plan: Plan, results: dict[str, Analysis | str], libcs: dict[str, Analysis | str], is_running: bool
) -> AuditTarget:
    main = results[plan.members[0].real] if plan.members else plan.error or ""
    if isinstance(main, str):
        return AuditTarget(
            plan.path, main, None, (), None, plan.interpreter, (), tuple(plan.warnings), plan.named, remedy=plan.remedy
        )
    header = plan.members[0].header
    abi = header.abi if header else None
    warnings, read = [*plan.warnings, *main.warnings], [(plan.members[0], main)]
    gaps = list(plan.gaps)
    for member in plan.members[1:]:
        analysis = (libcs if _is_libc(member) else results)[member.real]
        if isinstance(analysis, str):
            gaps.append(f"{member.shown} is not audited: {analysis}")
            warnings.append(gaps[-1])
        elif not _is_libc(member):
            read.append((member, analysis))
            warnings += [f"in {member.shown}, {warning}" for warning in analysis.warnings]

    routes = main.routes or _shared_routes(plan, libcs)
    findings = _findings(plan, read, routes or assumed(abi, _is_musl(plan)))
    if routes is None and any(finding.in_libc and finding.evidence != "code" for finding in findings):
        warnings.append("its libc could not be read, so its clock calls are assumed to go the way of a recent one")
    if routes and routes.vsyscalls:
        warnings.append(
            f"its libc calls the vsyscall page for {', '.join(routes.vsyscalls)}, and can do so for its own needs too"
        )
    unread = tuple(
        blind_spots.describe(
            frozenset().union(*(analysis.reaches for member, analysis in read if _is_own(plan, member))),
            frozenset().union(*(analysis.reaches for _, analysis in read)),
            _engine(plan, main),
            has_nss=not _is_musl(plan),
            is_running=is_running,
        )
    )
    return AuditTarget(
        plan.path,
        None,
        _runtime(plan, main),
        tuple(findings),
        abi,
        plan.interpreter,
        tuple(member.shown for member in plan.members[1:]),
        (*warnings, *unread),
        plan.named,
        gaps=tuple(gaps),
        blind_spots=unread,
    )


def _can_run(plan: Plan) -> bool:
    header = plan.members[0].header if plan.members else None
    if header is None or ((header.soname or header.needed) and not header.interpreter):
        return False
    machine = os.uname().machine
    return header.abi in (machine, "i386" if machine == "x86_64" else machine) and os.access(plan.path, os.X_OK)


def _with_seccomp(target: AuditTarget, pid: int) -> AuditTarget:
    """A filter belongs to a thread, and /proc/PID/status is the first thread's."""

    def state(of: int | str) -> tuple[str | None, int | None]:
        status = status_of(of)
        filters = status.get("Seccomp_filters")
        return _SECCOMP_MODES.get(status.get("Seccomp", "")), int(filters) if filters else None

    mode, filters = state(pid)
    threads = [os.path.basename(path) for path in glob.glob(f"/proc/{pid}/task/*")]
    others = sorted(int(tid) for tid in threads if state(f"{pid}/task/{tid}") not in ((mode, filters), (None, None)))
    warnings = target.warnings
    if others:
        warnings += (f"seccomp is set differently in {len(others):,} of its threads, such as {others[0]}",)
    return replace(target, seccomp=mode, seccomp_filters=filters, warnings=warnings)


def _kinds(fail_on: Sequence[str]) -> set[str]:
    texts = [fail_on] if isinstance(fail_on, str) else fail_on
    kinds = {kind.strip() for text in texts for kind in text.split(",")}
    for kind in sorted(kinds - set(KINDS)):
        raise InputError(f"there is no kind '{kind}'", suggest(kind, list(KINDS)))
    return kinds


def _failures(targets: Sequence[AuditTarget], kinds: set[str]) -> Iterator[AuditFailure]:
    for target in targets:
        found = kinds.intersection(finding.kind for finding in target.findings)
        must_be_read = target.named or bool(kinds)  # a gate must not pass over what it could not read
        if found or (target.error and must_be_read):
            yield AuditFailure(target.path, tuple(sorted(found)), target.error, target.remedy)


def audit_programs(
    paths: StrPath | Sequence[StrPath] = (),
    *,
    pid: int | None = None,
    root: StrPath | None = None,
    fail_on: Sequence[str] = (),
) -> ProgramAudit:
    """What these programs, folders or this process can do that strace will miss. Nothing is run.

    A target with a finding of one of the kinds in `fail_on` is listed in the result's `failures`.
    """
    kinds = _kinds(fail_on)
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if bool(names) == (pid is not None) or (root is not None and not names):
        raise InputError("audit needs either paths, with or without --root, or --pid", "Give one of the two.")
    if root is not None and not os.path.isdir(root):
        raise InputError(
            f"the root {os.fspath(root)} is not a folder", "Give the folder that the image was unpacked into."
        )
    plans = plans_of_paths(names, None if root is None else os.fspath(root)) if pid is None else [plan_of_process(pid)]
    members = {m.real: m for plan in plans for m in plan.members if m is plan.members[0] or not _is_libc(m)}
    largest_first = sorted(members, key=lambda real: -os.path.getsize(real) if os.path.exists(real) else 0)
    results = _analyse_all({real: members[real].header is None for real in largest_first})
    libc_files = {m.real for plan in plans for m in plan.members if _is_libc(m)}
    libcs = {real: _analyse_file(real, is_pe=False, is_libc=True) for real in libc_files}
    targets = [_target(plan, results, libcs, is_running=pid is not None) for plan in plans]
    if pid is not None:
        targets = [_with_seccomp(target, pid) for target in targets]
    elif root is None:
        targets = [replace(target, can_run=_can_run(plan)) for target, plan in zip(targets, plans, strict=True)]
    return ProgramAudit("programs", tuple(targets), tuple(_failures(targets, kinds)))
