"""Read threads' filters from the kernel's own structures, so that no thread is stopped or woken.

ptrace shows a filter only while its thread is stopped, and a stop can restart a timeout or cut a write short.
"""

import os
import sys
from collections.abc import Iterable

from vdsoscope.commands.audit.seccomp import bpf
from vdsoscope.commands.audit.seccomp.kernel_memory import KernelMemory, kernel_memory
from vdsoscope.host.datapage.btf import Btf

Programs = tuple[bytes, ...]  # one thread's filters, the oldest first

_MEMBERS = {
    "task_struct": ("files", "seccomp", "pid_links", "thread_pid"),
    "files_struct": ("fdt",),
    "fdtable": ("fd",),
    "file": ("f_inode",),
    "proc_inode": ("pid", "vfs_inode"),
    "pid": ("tasks",),
    "seccomp": ("filter",),
    "seccomp_filter": ("prev", "prog"),
    "bpf_prog": ("orig_prog",),
    "sock_fprog_kern": ("len", "filter"),
}
_POINTER_SIZE, _LENGTH_SIZE, _INSTRUCTION_SIZE = 8, 2, 8
_MOST_FILTERS = 8192  # the kernel's limit on a thread's instructions allows fewer
_ATTEMPTS = 3


class Unreadable(Exception):
    """This kernel does not let filters be read in this way. The text is a clause that says why."""


def _offsets() -> dict[str, int]:
    """By "struct.member"."""
    btf = Btf.of_kernel()
    offsets: dict[str, int] = {}
    for name, members in _MEMBERS.items():
        struct = btf.struct(name)
        if struct is None or not struct.members.keys() >= set(members):
            raise Unreadable("this kernel has no BTF that describes its seccomp filters")
        offsets |= {f"{name}.{member}": struct.members[member] for member in members}
    return offsets


class _Reader:
    def __init__(self, memory: KernelMemory, offsets: dict[str, int]) -> None:
        self.memory = memory
        self.offsets = offsets
        self.own_task = memory.own_task()

    def _follow(self, address: int, *members: str) -> int:
        for member in members:
            address = self.memory.pointer_at(address + self.offsets[member])
        return address

    def _pid_behind(self, descriptor: int) -> int:
        """The struct pid that an open folder of /proc holds. So the kernel itself has resolved the pid namespace."""
        files = self._follow(self.own_task, "task_struct.files", "files_struct.fdt", "fdtable.fd")
        inode = self._follow(self.memory.pointer_at(files + descriptor * _POINTER_SIZE), "file.f_inode")
        return self._follow(inode - self.offsets["proc_inode.vfs_inode"], "proc_inode.pid")

    def _newest_filter(self, pid: int) -> int:
        """0 if the thread has ended."""
        link = self._follow(pid, "pid.tasks")
        task = link - self.offsets["task_struct.pid_links"]
        if not link or self._follow(task, "task_struct.thread_pid") != pid:
            return 0
        return self._follow(task + self.offsets["task_struct.seccomp"], "seccomp.filter")

    def _program(self, filter: int) -> bytes:
        original = self._follow(filter, "seccomp_filter.prog", "bpf_prog.orig_prog")
        if not original:
            raise Unreadable("this kernel keeps no copy of a filter, as it lacks CONFIG_CHECKPOINT_RESTORE")
        length = self.memory.read(original + self.offsets["sock_fprog_kern.len"], _LENGTH_SIZE)
        count = min(int.from_bytes(length, sys.byteorder), bpf.MOST_INSTRUCTIONS)
        return self.memory.read(self._follow(original, "sock_fprog_kern.filter"), count * _INSTRUCTION_SIZE)

    def _programs(self, filter: int) -> Programs:
        newest_first: list[bytes] = []
        while filter and len(newest_first) < _MOST_FILTERS:
            newest_first.append(self._program(filter))
            filter = self._follow(filter, "seccomp_filter.prev")
        return tuple(reversed(newest_first))

    def programs_of(self, descriptor: int) -> Programs:
        """Empty if the thread has ended, or keeps adding filters.

        A filter never changes, and lives as long as a thread has it. So what was read is sound if the thread has the
        same filter afterwards. If it has not, we may have read freed memory, and any failure means nothing.
        """
        pid = self._pid_behind(descriptor)
        for _ in range(_ATTEMPTS):
            newest = self._newest_filter(pid)
            try:
                programs = self._programs(newest)
            except (OSError, Unreadable):
                if self._newest_filter(pid) == newest:
                    raise
                continue
            if self._newest_filter(pid) == newest:
                return programs
        return ()


def read_filters(pid: int, tids: Iterable[int]) -> dict[int, Programs]:
    """By thread. A thread that has ended is left out."""
    offsets, found = _offsets(), {}
    try:
        with kernel_memory() as memory:
            reader = _Reader(memory, offsets)
            for tid in tids:
                try:
                    descriptor = os.open(f"/proc/{pid}/task/{tid}", os.O_RDONLY | os.O_DIRECTORY)
                except (FileNotFoundError, ProcessLookupError):
                    continue
                try:
                    if programs := reader.programs_of(descriptor):
                        found[tid] = programs
                finally:
                    os.close(descriptor)
    except OSError as error:
        raise Unreadable(f"this kernel does not let eBPF read its seccomp filters ({error.strerror})") from None
    return found
