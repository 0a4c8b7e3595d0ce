"""Read a process through /proc, and say why when that is not allowed."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.image.address_space import MapsLine, parse_auxv, parse_maps
from vdsoscope.values import decode_name

CAP_SYS_PTRACE, CAP_SYS_ADMIN, CAP_PERFMON = 19, 21, 38
_STATE, _PARENT, _THREADS, _START_TIME = 0, 1, 17, 19  # among the fields of /proc/PID/stat that follow the name


def read_text(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return decode_name(file.read()).strip()
    except OSError:
        return None


def _link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def status_of(pid: int | str) -> dict[str, str]:
    lines = (read_text(f"/proc/{pid}/status") or "").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines) if key}


def _stat_of(pid: int | str) -> tuple[str, list[str]]:
    """Its name, and the fields after that: none if it is gone. The name may hold any character."""
    head, _, tail = (read_text(f"/proc/{pid}/stat") or "").rpartition(") ")
    return head.partition("(")[2], tail.split()


def start_of(pid: int) -> int | None:
    """In ticks since boot. With the pid it tells one process from every other. None if there is no such process."""
    _, fields = _stat_of(pid)
    return int(fields[_START_TIME]) if fields else None


def has_capability(number: int) -> bool:
    """Whether this process has it, in its own user namespace."""
    return bool(int(status_of("self").get("CapEff", "0"), 16) >> number & 1)


def _no_proc() -> UnavailableError:
    return UnavailableError("/proc is not mounted", "Mount it: mount -t proc proc /proc.")


def check_proc_is_ours() -> None:
    """In the /proc of another pid namespace, a pid of ours names some other process."""
    if not os.path.lexists("/proc/self"):
        raise _no_proc()
    # NSpid has our pid in each namespace from that of /proc down to our own. Two of them can be equal by chance.
    pids = status_of("self").get("NSpid", "").split()
    if _link("/proc/self") != str(os.getpid()) or len(pids) > 1:
        raise UnavailableError(
            "/proc belongs to another pid namespace, so its pids are not the ones that vdsoscope sees",
            "Mount /proc for this namespace: add --mount-proc to unshare, or --mount to nsenter.",
        )


def check_proc_is_our_childrens() -> None:
    """After unshare or setns without a fork, only our children are in the new namespace."""
    check_proc_is_ours()
    theirs = "/proc/self/ns/pid_for_children"
    if os.path.lexists(theirs) and _link(theirs) != _link("/proc/self/ns/pid"):
        raise UnavailableError(
            "vdsoscope's children would be in another pid namespace than /proc",
            "Run it inside that namespace: add --fork --mount-proc to unshare, or leave out nsenter's --no-fork.",
        )


def is_hidden(pid: int) -> bool:
    """Whether the process exists although /proc does not show it, as under the mount option hidepid."""
    if pid <= 0 or os.access(f"/proc/{pid}/stat", os.R_OK):
        return False
    try:
        os.getpgid(pid)  # it needs no permission, and does not go through /proc
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return not os.access(f"/proc/{pid}/stat", os.R_OK)


def _hidden_children_of(pid: int) -> list[int]:
    """A parent's own lists of children name even those that /proc hides."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, (read_text(f"/proc/{pid}/task/{thread}/children") or "").split())
    return list(filter(is_hidden, children))


def descendants_of(roots: Iterable[int], but_for: int) -> dict[int, str]:
    """The names of the living ones, by pid and parents first, without the process `but_for` and its own."""
    children: dict[int, list[tuple[int, str]]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        name, fields = _stat_of(entry)
        # A process whose main thread has ended shows as a zombie, while its other threads go on.
        if fields and (fields[_STATE] not in "ZX" or int(fields[_THREADS]) > 1):
            children.setdefault(int(fields[_PARENT]), []).append((int(entry), name))
    found, parents = {}, list(roots)
    while parents:
        parent = parents.pop()
        hidden = [(pid, "process") for pid in _hidden_children_of(parent) if pid not in found]
        for pid, name in children.pop(parent, []) + hidden:
            if pid != but_for:
                found[pid] = name
                parents.append(pid)
    return found


def is_in_first_pid_namespace() -> bool:
    """Only from there can every process of the machine be seen. The kernel gives it a fixed number."""
    return _link("/proc/self/ns/pid") in (None, "pid:[4026531836]")


def in_container() -> bool:
    return any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))) or "container" in os.environ


def can_trace_any() -> bool:
    return has_capability(CAP_SYS_PTRACE)


def yama_scope() -> int:
    return int(read_text("/proc/sys/kernel/yama/ptrace_scope") or 0)


def no_such_process(pid: int) -> InputError:
    if is_hidden(pid):
        return InputError(f"/proc hides process {pid} from this user (hidepid)", "Run with sudo.")
    return InputError(f"there is no process {pid}", "Find the one you mean with ps or pgrep.")


def denial(pid: int | None) -> UnavailableError:
    """Why the kernel refuses access to `pid`, or with None, to a child of ours."""
    what = f"no permission to inspect process {pid}" if pid else "no permission to use ptrace"
    capable, scope = can_trace_any(), yama_scope()
    owners = set(status_of(pid).get("Uid", "").split()) if pid else set()
    if scope == 3:
        return UnavailableError(
            f"{what}: Yama forbids ptrace (ptrace_scope is 3)", "Only a reboot can change that setting."
        )
    if not capable and pid and os.geteuid() == 0:
        return UnavailableError(
            f"{what}: root lacks CAP_SYS_PTRACE here, as in a container",
            "Start the container with --cap-add=SYS_PTRACE.",
        )
    if not capable and owners - {str(os.geteuid())}:
        other = min(owners - {str(os.geteuid())})
        return UnavailableError(f"{what}: it belongs to another user (uid {other})", "Run as that user, or with sudo.")
    if not capable and pid and not os.access(f"/proc/{pid}/auxv", os.R_OK):
        return UnavailableError(f"{what}: it has made itself non-dumpable", "Run with sudo.")
    if not capable and scope > (0 if pid else 1):
        return UnavailableError(
            f"{what}: Yama restricts ptrace (ptrace_scope is {scope})",
            "Run with sudo, or have an administrator set kernel.yama.ptrace_scope=0.",
        )
    if in_container() or status_of("self").get("Seccomp", "0") != "0":
        return UnavailableError(
            f"{what}: the container's or sandbox's policy refuses it",
            "Allow ptrace there: for Docker, --cap-add=SYS_PTRACE.",
        )
    return UnavailableError(
        f"{what}: it holds privileges that you lack, or a security module denies access",
        "Run with sudo, and look for SELinux or AppArmor denials in the audit log.",
    )


class Process:
    def __init__(self, pid: int | None = None) -> None:
        if pid is not None:
            check_proc_is_ours()
        self.pid = os.getpid() if pid is None else pid
        self.folder = "/proc/self" if pid is None else f"/proc/{pid}"
        if pid is not None and not read_text(f"{self.folder}/maps"):
            # A main thread that has exited shows nothing, while the other threads go on.
            with self._explained():
                tasks = [f"{self.folder}/task/{tid}" for tid in os.listdir(f"{self.folder}/task")]
            self.folder = next((task for task in tasks if read_text(f"{task}/maps")), self.folder)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise denial(self.pid) from None
        except (FileNotFoundError, ProcessLookupError):
            raise self._gone() from None

    def _gone(self) -> VdsoscopeError:
        if not os.path.exists("/proc/self"):
            return _no_proc()
        if not os.path.exists(self.folder):
            return no_such_process(self.pid)
        return InputError(
            f"process {self.pid} has no memory of its own: it is a kernel thread or a zombie",
            "Choose a running user process.",
        )

    def _file(self, name: str) -> bytes:
        with self._explained(), open(f"{self.folder}/{name}", "rb") as file:
            if content := file.read():
                return content
        raise self._gone()

    def maps(self) -> list[MapsLine]:
        return parse_maps(self._file("maps"))

    def auxv(self) -> list[tuple[int, int]]:
        raw = self._file("auxv")
        # Read as 64-bit, a 32-bit vector shows values in the upper halves of its types.
        wide = parse_auxv(raw, "=Q")
        return wide if all(kind < 1 << 16 for kind, _ in wide) else parse_auxv(raw, "=I")

    def namespace(self, kind: str) -> str:
        with self._explained():
            return os.readlink(f"{self.folder}/ns/{kind}")

    def file_of(self, line: MapsLine) -> str | None:
        """A path by which we can open the very file that is mapped there, even in another mount namespace."""
        exact = f"/proc/{self.pid}/map_files/{line.start:x}-{line.end:x}"  # for root only
        for path in (f"{self.folder}/root{line.name}", f"{self.folder}/exe", exact):
            with contextlib.suppress(OSError):
                # An overlay may give the file another inode number than its mapping has.
                present = path.endswith(line.name) and not line.name.endswith(" (deleted)")
                if os.access(path, os.R_OK) and (present or os.stat(path).st_ino == line.inode or path == exact):
                    return path
        return None

    def read(self, address: int, size: int) -> bytes | None:
        with self._explained():
            memory = os.open(f"{self.folder}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            return None
        finally:
            os.close(memory)
