"""Refuse to overwrite a program, or a file that the traced program is to read. Such an output is named by mistake."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from vdsoscope.engine.target import Target
from vdsoscope.errors import InputError
from vdsoscope.host.process import read_text
from vdsoscope.saving import is_stream

_PROGRAM_STARTS = (b"\x7fELF", b"#!")
_SAMPLE_SIZE = 1 << 16  # at each end of a file
_PART_OF_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"=;|&<>()`,@]+)""")
# If the start or the end of a file matches one of these, then trace wrote that file.
_MARKS_OF_REPORT = re.compile(
    rb"""
      ^Not\ watched:\  | ^\+\+\+\ .*\ \+\+\+$ | ^---\ interval\ 1:     # text
    | \A\{\s*"schema":\ \d+,\s*"(?:wall_time_ns|calls)"                 # JSON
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


def _files_named_by(target: Target) -> Iterator[str]:
    folder = os.fspath(target.surroundings.cwd or "")
    yield from (os.path.join(folder, name) for name in _names_in(target.command))
    for pid in target.processes():
        words = (read_text(f"/proc/{pid}/cmdline") or "").split("\0")
        yield from (os.path.join(f"/proc/{pid}/cwd", name) for name in _names_in(words))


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


def _why_it_is_needed(path: str, target: Target) -> str | None:
    output, sample = os.stat(path), _both_ends_of(path)
    stdin = target.surroundings.stdin or 0
    if sample.startswith(_PROGRAM_STARTS):
        return "it is a program"
    if target.command and _is_same(output, stdin if isinstance(stdin, int) else stdin.fileno()):
        return "it is the command's standard input"
    # A report may share its name with a word by chance, as in `trace -o log -- git log`.
    if any(_is_same(output, name) for name in _files_named_by(target)) and not _MARKS_OF_REPORT.search(sample):
        return "the traced program's command line names it, and it is no earlier report"
    return None


def check_may_overwrite(path: str, target: Target) -> None:
    has_content = os.path.isfile(path) and not is_stream(path) and os.path.getsize(path) > 0
    if has_content and (reason := _why_it_is_needed(path, target)):
        raise InputError(
            f"the output would overwrite {path}, but {reason}", "Write to another file, or remove this one first."
        )
