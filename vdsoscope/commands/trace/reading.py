"""Read a JSON Lines log back, a line at a time."""

import io
import json
import os
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from vdsoscope.commands.trace.results import NotWatched
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.shortages import cannot_read
from vdsoscope.values import SCHEMA, Address, StrPath, count, printable

LONGEST_LINE = 16 << 20  # characters; a call with the deepest stack has under 200,000

_Result = TypeVar("_Result")
_BINARY = re.compile("[\0-\x08\x0e-\x1a]")
_TEXT_LOG = re.compile(r"\[pid |\+\+\+ ")
_HEADER_START = '{"schema":'
_RECORD_ONE = "Record a log with 'vdsoscope trace --json -o FILE', without -c or --interval."
_RECORD_AGAIN = "Record it again with -o FILE, which keeps the program's own output out of it."


@dataclass(frozen=True)
class TraceHeader:
    """A log's first line: when the trace began, and of what."""

    schema: int
    wall_time_ns: int  # since the epoch; an event's `time_ns` counts from here
    command: tuple[str, ...] | None = None  # None: it was an attach
    pids: tuple[int, ...] = ()  # that were attached to
    cgroups: tuple[str, ...] = ()


@dataclass(frozen=True)
class TraceEvent:
    """One call in a log. What is None is not known, or was not recorded."""

    time_ns: int | None  # monotonic, from the start of the trace
    pid: int | None
    tid: int | None
    kind: str
    function: str
    clock: str | None
    result: int | None  # raw, so an error is -errno
    value: dict[str, int] = field(hash=False)  # the call's outputs, such as tv_sec and tv_nsec
    fell_back: bool | None
    time_coarse: bool = False
    unfinished: bool | None = None  # it never returned
    vdso_would_serve: bool | None = None  # a syscall for a clock that the vDSO reads without one
    duration_ns: int | None = None
    stack: tuple[Caller, ...] | None = None  # innermost first
    stack_complete: bool | None = None


@dataclass(frozen=True)
class TraceEnd:
    """A log's last line: what it lacks, what was watched, and how the command ended. None: the log does not say."""

    lost: int  # events that were counted, but are missing from the log
    total: int
    watched: tuple[str, ...]
    not_watched: tuple[NotWatched, ...]
    exit_status: int  # 128 plus the signal, if one killed the command
    signal: int | None  # that killed the command
    detached: bool
    strace_would_see: int | None
    notes: tuple[str, ...]
    complete: bool | None = None  # every process that was asked for was watched throughout, and nothing was lost
    why_incomplete: tuple[str, ...] = ()
    fallbacks_known: bool | None = None
    elapsed_ns: int | None = None
    cpu_ns: int | None = None  # of the watched processes, meanwhile
    gaps: tuple[Gap, ...] | None = None


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def is_whole(self) -> bool:
        return self.text.endswith("\n")

    @property
    def looks_cut(self) -> bool:
        return self.text.startswith("{") and not self.text.endswith("}\n")

    def data(self) -> dict[str, Any] | None:
        """None unless it is a JSON object."""
        try:
            data = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        return data if isinstance(data, dict) else None


def _lines(path: str) -> Generator[_Line, None, None]:
    """Those that are not blank. The file is closed with the generator."""
    name = printable(path)
    try:
        with open(path, "rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "replace") as file:
            number = 0
            while text := file.readline(LONGEST_LINE + 1):
                number += 1
                if len(text) > LONGEST_LINE:
                    raise InputError(
                        f"line {number:,} of {name} is longer than {LONGEST_LINE >> 20} MiB, which is the limit",
                        _RECORD_ONE,
                    )
                if text.strip():
                    yield _Line(number, text)
    except IsADirectoryError:
        raise InputError(f"{name} is a folder", "Name the log's file.") from None
    except OSError as error:
        raise cannot_read(name, error) from None
    except ValueError as error:  # a NUL in the path
        raise InputError(f"cannot read {name}: {error}", "Check the path.") from None


def _what_else(line: _Line) -> str:
    """What a file is, whose first line is no header."""
    data = line.data() or {}
    if "schema" in data and "calls" in data and "interval" in data:
        return "holds the counts of 'trace --interval', not single calls"
    if "schema" in data and "calls" in data and "lost" in data:
        return "holds the counts of 'trace -c', not single calls"
    if "time_ns" in data and "function" in data:
        return "begins with a call: its header line is missing"
    if line.is_whole and line.text.strip() == "{":
        return "is one JSON document, as 'trace -c --json' writes, not a line for each call"
    if _TEXT_LOG.match(line.text):
        return "is a text log, not JSON Lines"
    if _BINARY.search(line.text):
        return "is binary, like a Perfetto log or a compressed file, not JSON Lines"
    if not data and not line.is_whole and _HEADER_START.startswith(line.text[: len(_HEADER_START)]):
        return "is cut short within its first line"
    return f"is not a vdsoscope log: line {line.number:,} is not a trace header"


def _read_address(_: type, text: Any) -> Address:
    """An address is the only type in a log that msgspec does not know."""
    try:
        return Address(text, 16)
    except (TypeError, ValueError):
        raise ValueError("Expected an address in hexadecimal") from None


class TraceLog(Iterator[TraceEvent]):
    """The events of a log, as an iterator that `read_trace` returns.

    `header` is the log's first line. `end` is its last, and None until every event has been read. The file is closed
    then, or by `close()`, or on leaving a `with` block.
    """

    header: TraceHeader
    end: TraceEnd | None

    def __init__(self, path: StrPath) -> None:
        self._name = printable(os.fsdecode(path))
        self._lines = _lines(os.fsdecode(path))
        self._events = 0
        self._is_closed = False
        self.end = None
        try:
            self.header = self._read_header()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        """Stop reading, and close the file."""
        self._is_closed = True
        self._lines.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> TraceEvent:
        if self._is_closed:
            raise StopIteration
        try:
            return self._read_event()
        except (StopIteration, InputError):
            self.close()
            raise

    def _read_header(self) -> TraceHeader:
        line = next(self._lines, None)
        if line is None:
            raise InputError(f"{self._name} is empty", _RECORD_ONE)
        data = line.data() or {}
        schema = data.get("schema")
        if isinstance(schema, int) and schema > SCHEMA:
            raise InputError(
                f"{self._name} has schema {schema}, and this vdsoscope reads up to {SCHEMA}", "Upgrade vdsoscope."
            )
        if schema != SCHEMA or "wall_time_ns" not in data or "calls" in data:
            raise InputError(f"{self._name} {_what_else(line)}", _RECORD_ONE)
        if data.get("pid") is not None:  # release 0.1.0 attached to one process only, and wrote no `pids`
            data.setdefault("pids", [data["pid"]])
        return self._typed(TraceHeader, data, line)

    def _read_event(self) -> TraceEvent:
        line = next(self._lines, None)
        if line is None:
            raise self._cut("it has no closing line")
        data = line.data()
        if data is None and line.looks_cut and self._nothing_follows():
            raise self._cut(f"it ends within line {line.number:,}")
        if data is None:
            raise InputError(f"line {line.number:,} of {self._name} is not a JSON object", _RECORD_AGAIN)
        if "lost" in data and "function" not in data:
            self._read_end(data, line)
            raise StopIteration
        event = self._typed(TraceEvent, data, line)
        self._events += 1
        return event

    def _nothing_follows(self) -> bool:
        return next(self._lines, None) is None

    def _read_end(self, data: dict[str, Any], line: _Line) -> None:
        self.end = self._typed(TraceEnd, data, line)
        if not self._nothing_follows():
            raise InputError(
                f"{self._name} continues after line {line.number:,}, which closes the log",
                "Keep each log in a file of its own, as -o FILE does.",
            )

    def _cut(self, how: str) -> InputError:
        return InputError(
            f"{self._name} is cut short after {count(self._events, 'event')}: {how}",
            "The trace is still running, was killed or ran out of room, or the copy is partial. "
            "Wait for it or record it again; the events so far are valid.",
        )

    def _typed(self, kind: type[_Result], data: dict[str, Any], line: _Line) -> _Result:
        try:
            return msgspec.convert(data, kind, dec_hook=_read_address)
        except msgspec.ValidationError as error:
            cause = printable(str(error))
            raise InputError(f"line {line.number:,} of {self._name} is damaged: {cause}", _RECORD_AGAIN) from None


def read_trace(path: StrPath) -> TraceLog:
    """The events of a JSON Lines log, as `trace --json` writes it, one at a time and in constant memory.

    A file that cannot be read, or is no such log, raises `InputError` here. One that is cut short or damaged yields
    the events before that place and raises it then. A line may be 16 MiB long. Unknown keys are passed over.
    """
    return TraceLog(path)
