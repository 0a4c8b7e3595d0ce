"""A script: turn the DWARF of the file on descriptor ARGV[1] into symbolic's table for look-ups, on stdout.

This is where native code parses a foreign file, so it has a process of its own, which ends when stdin does.
"""

import contextlib
import os
import resource
import sys
import threading


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _spare_the_machine() -> None:
    """Take at most half of its memory, and be the first to go if it runs out."""
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (half, half))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _spare_the_machine()
    sys.path[:] = sys.argv[2:]
    from symbolic.debuginfo import Archive

    archive = Archive.open(f"/proc/self/fd/{sys.argv[1]}")
    table = next(archive.iter_objects()).make_symcache()
    table.dump_into(sys.stdout.buffer)  # type: ignore[no-untyped-call]
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
