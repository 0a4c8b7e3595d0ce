"""Turn a running process into a target: the files that it has mapped as code."""

import contextlib
import os

from vdsoscope.commands.audit.inputs.exclusions import Exclusions
from vdsoscope.commands.audit.inputs.places import name_inside
from vdsoscope.commands.audit.inputs.refusals import check_elf, explain
from vdsoscope.commands.audit.inputs.targets import FileSet, Member
from vdsoscope.commands.audit.loading.headers import read_header
from vdsoscope.commands.audit.unread import TRACE_IT, Unread
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import mapped

_DELETED = " (deleted)"


def _mapped_file(process: Process, line: MapsLine) -> str | None:
    with contextlib.suppress(OSError):
        inside = name_inside(process.folder, line.name)
        if inside is not None:
            return process.file_of(line._replace(name=inside))
        if os.stat(line.name).st_ino == line.inode:  # it was mapped before the process changed its root
            return line.name
    return process.file_of(line)


def _member(process: Process, line: MapsLine, is_excluded: bool) -> Member | Unread:
    real = _mapped_file(process, line)
    if not real and line.name.endswith(_DELETED):
        return Unread(line.name, "it has been deleted or replaced, and only root can still read it", "Run with sudo.")
    if not real:
        return Unread(line.name, "this user cannot open it", "Run with sudo.")
    try:
        with mapped(real) as data:
            check_elf(data)
        return Member(line.name, real, read_header(real), is_excluded)
    except (OSError, Damaged) as error:
        return Unread(line.name, f"it is mapped as code, but cannot be read ({explain(error)})", TRACE_IT)


def file_set_of_process(pid: int, exclusions: Exclusions) -> FileSet:
    process = Process(pid)
    executable = [line for line in process.maps() if "x" in line.perms and not line.name.startswith("[v")]
    try:
        file_set = FileSet(os.readlink(f"{process.folder}/exe"))
    except OSError:
        file_set = FileSet(f"process {pid}")
    files = {line.name: line for line in executable if line.inode}
    for line in sorted(files.values(), key=lambda line: line.name != file_set.path):
        is_excluded = exclusions.leaves_out(line.name, line.name.removesuffix(_DELETED))
        member = _member(process, line, is_excluded)
        if isinstance(member, Member):
            file_set.members.append(member)
        elif not is_excluded:
            file_set.gaps.append(member)
    if size := sum(line.end - line.start for line in executable if not line.inode):
        file_set.warnings.append(
            f"{size >> 10:,} KiB of executable memory have no backing file, as with JIT code, and were not audited"
        )
    if not file_set.members:
        file_set.error, file_set.remedy = "none of its code could be read", "Run with sudo."
    return file_set
