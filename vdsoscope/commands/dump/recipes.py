"""The shell commands that make gdb and perf use an image with symbols. Nothing here runs them."""

import os
import shlex

from vdsoscope.image.debug_places import SYSTEM, build_id_entry

_GDB_FOLDER = ".cache/vdsoscope"  # in the user's home
_PERF_FOLDER = "~/.debug"


def _word(path: str) -> str:
    """What a terminal cannot show is spelt in escapes, so that the command can be copied from one."""
    if path.isprintable():
        return shlex.quote(path)
    return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + "'"


def for_gdb(path: str, build_id: str) -> tuple[str, ...]:
    """gdb takes a vDSO's symbols only as a debug file, by build id. The last command takes gdb's usual arguments."""
    return (
        f"install -D -m 644 {_word(path)} ~/{_GDB_FOLDER}/{build_id_entry(build_id)}.debug",
        f'gdb -iex "set debug-file-directory $HOME/{_GDB_FOLDER}:{SYSTEM}"',
    )


def for_perf(path: str, build_id: str) -> tuple[str, ...]:
    """In the place of perf's own copy, and laid out as perf does it, so that they work before or after a recording."""
    folder, link = shlex.quote(f"[vdso]/{build_id}"), f"{_PERF_FOLDER}/{build_id_entry(build_id)}"
    return (
        f"install -D -m 644 {_word(path)} {_PERF_FOLDER}/{folder}/vdso",
        f"mkdir -p {os.path.dirname(link)}",
        f"ln -sfT ../../{folder} {link}",
    )
