"""What to do when a system call failed for want of some resource, whatever it was asked."""

import errno
import resource

from vdsoscope.errors import InputError

NO_ROOM = {
    errno.ENOSPC: "Free some space on that filesystem, or write elsewhere.",
    errno.EDQUOT: "Free some of your disk quota, or write elsewhere.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or write to a pipe.",
}
_REMEDIES = {
    **NO_ROOM,
    errno.ENFILE: "The whole machine is out of file descriptors (fs.file-max): try again later.",
    errno.ENOMEM: "Check the memory limit (ulimit -v, or the cgroup's) and the free memory.",
    errno.EAGAIN: "Check the limit on processes (ulimit -u, or the cgroup's pids.max).",
}


def remedy_for(error: OSError, otherwise: str) -> str:
    if error.errno == errno.EMFILE:
        return f"Raise the limit on open files, which is {resource.getrlimit(resource.RLIMIT_NOFILE)[0]} (ulimit -n)."
    return _REMEDIES.get(error.errno or 0, otherwise)


def cannot_read(name: str, error: OSError) -> InputError:
    return InputError(f"cannot read {name}: {error.strerror}", remedy_for(error, "Check the path and its permissions."))


def cannot_write(name: str, error: OSError) -> InputError:
    return InputError(f"cannot write {name}: {error.strerror}", remedy_for(error, "Choose a file that you can write."))
