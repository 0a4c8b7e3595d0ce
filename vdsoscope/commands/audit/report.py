"""Analyse each file once, in parallel, and put together what each target can do."""

import multiprocessing
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from vdsoscope import progress
from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.objects import Analysis, analyse
from vdsoscope.commands.audit.targets import Member, Plan, explain, plan_of_process, plans_of_paths
from vdsoscope.errors import InputError
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.libc import CLOCK_SYSCALLS
from vdsoscope.programs.program import Program, mapped
from vdsoscope.values import StrPath, suggest

UNFORESEEN = "its analysis failed, which is a fault of vdsoscope's"
MAX_PE = 512 << 20
_MUSL = re.compile(r"(ld-musl-|libc\.musl-)|libc\.so$")
_CXX = re.compile(r"lib(std)?c\+\+\.so")
_ENGINES = {"python": "Python", "libpython": "Python", "node": "Node.js", "libnode": "Node.js", "java": "Java",
            "libjvm": "Java", "perl": "Perl", "ruby": "Ruby", "libstdc++": "C++", "libc++": "C++"}  # fmt: skip
_RSEQ_SINCE, _GETRANDOM_SINCE = 35, 41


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

    @property
    def needless_syscalls(self) -> tuple[AuditFinding, ...]:
        """Raw clock syscalls, but for those in an object that looks the vDSO up itself, which are its fallbacks."""
        looks_up = {f.object for f in self.findings if f.kind == "vdso" and f.evidence == "string"}
        raw = (f for f in self.findings if f.kind == "syscall" and f.name in CLOCK_SYSCALLS)
        return tuple(f for f in raw if f.object not in looks_up)


@dataclass(frozen=True)
class AuditFailure:
    """A target that does not pass: it uses some of the kinds in `fail_on`, or it had to be read and could not be."""

    path: str
    kinds: tuple[str, ...]  # sorted; none if it could not be read
    error: str | None


@dataclass(frozen=True)
class ProgramAudit:
    """What `audit_programs` found. `failures` is empty just when the command exits 0."""

    mode: str
    targets: tuple[AuditTarget, ...]
    failures: tuple[AuditFailure, ...] = field(default=(), repr=False)


def _analyse_file(real: str, is_pe: bool) -> Analysis | str:
    try:
        with mapped(real) as data:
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


def _through_libc(finding: AuditFinding, abi: str | None, glibc: int) -> AuditFinding | None:
    """What an import comes to with this libc."""
    if finding.via == "sched_getcpu" and glibc >= _RSEQ_SINCE:
        return replace(finding, kind="rseq", name="sched_getcpu")
    if (finding.via == "getrandom" and glibc < _GETRANDOM_SINCE) or (finding.name == "getcpu" and abi == "aarch64"):
        return None
    return finding


def _runtime(plan: Plan, main: Analysis, glibc: int) -> str:
    stems = [re.split(r"[-.0-9]", os.path.basename(name))[0] for m in plan.members for name in (m.shown, m.real)]
    engine = main.language or next((name for stem, name in _ENGINES.items() if stem in stems), None)
    header = plan.members[0].header
    libc = f"glibc 2.{glibc}" if glibc else None
    if header and (
        "ld-musl" in (header.interpreter or "") or any(_MUSL.match(os.path.basename(m.shown)) for m in plan.members)
    ):
        libc = "musl"
    elif header and "ld-linux" in (header.interpreter or ""):
        libc = libc or "glibc"
    elif header and not header.needed and not header.interpreter:
        libc = f"static {main.static_libc}" if main.static_libc else "static" if engine else "no known libc"
    return ", ".join(filter(None, (engine, libc))) or "unknown"


def _target(plan: Plan, results: dict[str, Analysis | str]) -> AuditTarget:
    main = results[plan.members[0].real] if plan.members else plan.error or ""
    if isinstance(main, str):
        return AuditTarget(plan.path, main, None, (), None, plan.interpreter, (), tuple(plan.warnings), plan.named)
    header = plan.members[0].header
    abi = header.abi if header else None
    glibc = max((m.header.glibc for m in plan.members if m.header and _is_libc(m)), default=0)
    findings: list[AuditFinding] = []
    warnings = [*plan.warnings, *filter(None, [main.warning])]
    for member in sorted(
        plan.members, key=lambda m: m is not plan.members[0] and bool(_CXX.match(os.path.basename(m.shown)))
    ):
        analysis = results.get(member.real)
        if isinstance(analysis, str):
            warnings.append(f"{member.shown} is not audited: {analysis}")
        if not isinstance(analysis, Analysis) or (member is not plan.members[0] and _is_libc(member)):
            continue
        found = [_through_libc(f, abi, glibc) if f.evidence == "import" else f for f in analysis.findings]
        if member is not plan.members[0] and _CXX.match(
            os.path.basename(member.shown)
        ):  # like libc, it holds what few use
            used = {f.kind for f in findings if (f.via or "").startswith("std::")}
            found = [
                f for f in found if f and f.kind in used and (f.kind != "vdso" or (f.symbol or "").endswith("::now()"))
            ]
        findings += [replace(f, object=member.shown) for f in found if f]
    findings.sort(key=lambda finding: KINDS.index(finding.kind))
    libraries = tuple(member.shown for member in plan.members[1:])
    return AuditTarget(
        plan.path,
        None,
        _runtime(plan, main, glibc),
        tuple(findings),
        abi,
        plan.interpreter,
        libraries,
        tuple(warnings),
        plan.named,
    )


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
            yield AuditFailure(target.path, tuple(sorted(found)), target.error)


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
    targets = tuple(_target(plan, results) for plan in plans)
    return ProgramAudit("programs", targets, tuple(_failures(targets, kinds)))
