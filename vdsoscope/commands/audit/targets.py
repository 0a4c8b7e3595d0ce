"""Turn paths, or a process, into targets: each a file with the libraries that run along with it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope import progress
from vdsoscope.commands.audit.loader import Header, Loader
from vdsoscope.host.process import Process
from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import mapped

ABIS = ("x86_64", "i386", "aarch64")
_MOST_INTERPRETERS = 4


class Member(NamedTuple):
    shown: str
    real: str  # where this machine can open it
    header: Header | None  # None: a PE file


@dataclass
class Plan:
    path: str
    members: list[Member] = field(default_factory=list)  # the program first
    interpreter: str | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    named: bool = True  # by the user, and not just met in a folder


class NotAProgram(Damaged):
    """Worth a word only if the user named it."""


def explain(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def _checked(header: Header) -> Header:
    if header.type not in (elf.ET_EXEC, elf.ET_DYN):
        raise NotAProgram("it is an ELF file, but not a program or a library")
    if header.abi not in ABIS:
        raise Damaged(f"audit reads {', '.join(ABIS)} programs, and this is {header.abi or 'of another machine'}")
    return header


def _fill(plan: Plan, loader: Loader, path: str, depth: int = 0) -> None:
    real = loader.real(path)
    with mapped(real) as data:
        start = data[:256]
        is_pe = start[:2] == b"MZ" and data[int.from_bytes(start[60:64], "little") :][:4] == b"PE\0\0"
    if start[:2] == b"#!":
        plan.interpreter = loader.interpreter_of(start.partition(b"\n")[0])
        if depth == _MOST_INTERPRETERS or not os.path.isfile(loader.real(plan.interpreter)):
            raise Damaged(f"its interpreter, {plan.interpreter}, cannot be found")
        _fill(plan, loader, plan.interpreter, depth + 1)
    elif is_pe:
        plan.members.append(Member(plan.path, real, None))
    elif start[:4] == elf.MAGIC:
        plan.members.append(Member(plan.interpreter or plan.path, real, _checked(loader.header(real))))
        found, missing = loader.libraries(path)
        plan.members += [
            Member(os.path.normpath(each), loader.real(each), loader.header(loader.real(each))) for each in found
        ]
        plan.warnings += [f"the library {name} was not found, so it is not audited" for name in missing]
    else:
        raise (
            Damaged("it is a cut PE file")
            if start[:2] == b"MZ"
            else NotAProgram("it is not an ELF or PE file, or a script")
        )


def _plan(loader: Loader, shown: str, path: str, named: bool) -> Iterator[Plan]:
    plan = Plan(shown, named=named)
    try:
        _fill(plan, loader, path)
    except (OSError, ValueError, Damaged) as error:
        if isinstance(error, NotAProgram) and not named:
            return
        plan.error, plan.members = explain(error), []
    yield plan


def _walk(loader: Loader, shown: str, path: str) -> Iterator[Plan]:
    """Links to folders are not followed, so that it ends."""
    pending = [(shown, path)]
    while pending:
        shown, path = pending.pop()
        try:
            entries = sorted(os.scandir(loader.real(path)), key=lambda entry: entry.name)
        except OSError as error:
            yield Plan(shown, error=explain(error), named=False)
            continue
        for entry in entries:
            names = os.path.join(shown, entry.name), os.path.join(path, entry.name)
            if entry.is_dir(follow_symlinks=False):
                pending.append(names)
            elif entry.is_file(follow_symlinks=False) or (entry.is_symlink() and _leads_to_file(loader, names[1])):
                yield from _plan(loader, *names, named=False)


def _leads_to_file(loader: Loader, path: str) -> bool:
    try:
        return os.path.isfile(loader.real(path))
    except OSError:
        return False


def plans_of_paths(paths: list[str], root: str | None) -> list[Plan]:
    loader, plans = Loader(root), list[Plan]()
    for shown in paths:
        path = shown
        for prefix in {loader.root, os.path.abspath(root)} if root else ():  # it may be written as seen from outside
            if (os.path.abspath(shown) + "/").startswith(prefix + "/") and prefix:
                path = os.path.abspath(shown)[len(prefix) :] or "/"
        try:
            is_folder = os.path.isdir(loader.real(path))
        except (OSError, ValueError):
            is_folder = False
        for plan in _walk(loader, shown, path) if is_folder else _plan(loader, shown, path, named=True):
            plans.append(plan)
            progress.report("AuditFinding programs", len(plans))
    return plans


def plan_of_process(pid: int) -> Plan:
    process, loader = Process(pid), Loader(None)
    executable = [line for line in process.maps() if "x" in line.perms and not line.name.startswith("[v")]
    try:
        plan = Plan(os.readlink(f"{process.folder}/exe"))
    except OSError:
        plan = Plan(f"process {pid}")
    for line in sorted(
        {line.name: line for line in executable if line.inode}.values(), key=lambda m: m.name != plan.path
    ):
        if real := process.file_of(line):
            try:
                plan.members.append(Member(line.name, real, _checked(loader.header(real))))
            except (OSError, Damaged) as error:
                plan.warnings.append(f"{line.name} is not audited: {explain(error)}")
        else:
            plan.warnings.append(
                f"{line.name} is not audited: it has been deleted or replaced, and only root can still read it"
            )
    if size := sum(line.end - line.start for line in executable if not line.inode):
        plan.warnings.append(
            f"{size >> 10:,} KiB of executable memory belong to no file, as generated code does, and are not audited"
        )
    plan.error = None if plan.members else "none of its code could be read"
    return plan
