"""Refuse to overwrite a program, or a file that a watched program is to read. Such an output is named by mistake."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from vdsoscope.errors import InputError
from vdsoscope.host.process import read_text
from vdsoscope.saving import is_stream

_PROGRAM_STARTS = (b"\x7fELF", b"#!")
_SAMPLE_SIZE = 1 << 16  # at each end of a file
_PART_OF_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"=;|&<>()`,@]+)""")
# If the start or the end of a file matches one of these, then vdsoscope wrote that file.
_MARKS_OF_REPORT = re.compile(
    rb"""
      ^Watched:\ {5}\w | ^\+\+\+\ .*\ \+\+\+$ | ^---\ interval\ 1:      # text
    | \d\.\d\ s\b.{1,50}\ samples?\ at\ \d+\ Hz                         # top's text
    | \A\{\s*"schema":\ \d+,\s*"(?:wall_time_ns|calls|scope)"           # JSON
    | <title>vdsoscope:                                                 # a page
    | ^\#\ HELP\ vdsoscope_                                             # metrics
    | ;(?:clock_get|gettimeofday|time|getcpu|getrandom)[^;\n]*\ \d+$    # folded stacks
    | \A\n[^\n]*[\x00-\x08](?s:.*)(?:vdso|syscall)                      # Perfetto's packets
    """,
    re.MULTILINE | re.VERBOSE,
)


def _names_in(words: Iterable[str]) -> Iterator[str]:
    """Each word, an option's value as in --input=FILE, and the parts of a word that is a shell's command line."""
    for word in words:
        yield word
        yield word.partition("=")[2]
        yield from ("".join(groups) for groups in _PART_OF_WORD.findall(word))


def files_named_by(words: Iterable[str], folder: str) -> Iterator[str]:
    """The paths that a command line may stand for, if it runs in `folder`."""
    return (os.path.join(folder, name) for name in _names_in(words))


def files_named_by_processes(pids: Iterable[int]) -> Iterator[str]:
    for pid in pids:
        words = (read_text(f"/proc/{pid}/cmdline") or "").split("\0")
        yield from files_named_by(words, f"/proc/{pid}/cwd")


def _is_same(output: os.stat_result, other: str | int) -> bool:
    try:
        return os.path.samestat(output, os.stat(other))
    except (OSError, ValueError):
        return False


def _both_ends_of(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(_SAMPLE_SIZE)
        file.seek(max(os.fstat(file.fileno()).st_size - _SAMPLE_SIZE, len(start)))
        return start + file.read(_SAMPLE_SIZE)
    return b""


def _why_it_is_needed(path: str, named: Iterable[str], stdin: int | None) -> str | None:
    output, sample = os.stat(path), _both_ends_of(path)
    if sample.startswith(_PROGRAM_STARTS):
        return "it is a program"
    if stdin is not None and _is_same(output, stdin):
        return "it is the command's standard input"
    # A report may share its name with a word by chance, as in `trace -o log -- git log`.
    if any(_is_same(output, name) for name in named) and not _MARKS_OF_REPORT.search(sample):
        return "the program's command line names it, and it is not an earlier report"
    return None


def check_is_not_needed(path: str, named: Iterable[str], stdin: int | None = None) -> None:
    """`named` are the files on the watched command lines, and `stdin` is the input of a command that we start."""
    has_content = os.path.isfile(path) and not is_stream(path) and os.path.getsize(path) > 0
    if has_content and (reason := _why_it_is_needed(path, named, stdin)):
        raise InputError(
            f"the output would overwrite {path}, but {reason}", "Write to another file, or remove this one first."
        )
