"""From the lines that profilers, debuggers and crash handlers print to places in an image.

A small number means an offset only where the line says that it is the vDSO's, or holds nothing else.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence

from vdsoscope.commands.where.architectures import other_architecture
from vdsoscope.commands.where.evidence import Evidence
from vdsoscope.commands.where.frames import (
    SMALLEST_ABSOLUTE,
    SYMBOL,
    Frame,
    bits_of,
    frame_at,
    frame_in,
    may_have_frame,
)
from vdsoscope.commands.where.places import Atlas
from vdsoscope.commands.where.results import Place
from vdsoscope.commands.where.vsyscalls import vsyscall_in
from vdsoscope.errors import InputError
from vdsoscope.image.vdso import PAGE
from vdsoscope.listing.addresses import HEX, named_address, process_base
from vdsoscope.values import suggest

_LONGEST_LINE = 2000  # what follows is not looked at
_MOST_MAPPINGS = _MOST_REMEMBERED = 1 << 16
_SAMPLE_ENDS = ("([vdso])", "([vdso32])")

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_ALONE = re.compile(rf"(?:\[\.\]\s+)?({HEX})[:,]?")
_NAME_ALONE = re.compile(rf"<?({SYMBOL})(?:\s*\+\s*\w+(?:/\w+)?)?>?")
_IN_DATA_PAGE = re.compile(rf"(\[vvar\w*\])\s*\+\s*({HEX})")
_PERF_HEADING = re.compile(r"# dso: (\[vdso\w*\])")  # with this, perf report leaves that column out
_OTHER_OBJECT = re.compile(r"\(/(?!tmp/perf-vdso)|\(\[kernel")  # as perf script ends a line
_MEMORY_DUMP = re.compile(r"0x\w+:\s+(?:[0-9a-f]{2} ){8}|0x\w+:\s+(?:[0-9a-f]{8} ){3}")  # the JVM's, around the pc
_LONG_NUMBER = re.compile(r"\b(?:0x)?([0-9a-fA-F]{8,16})\b")
_PROGRAM_COUNTER = re.compile(
    rf"^#\d+\s+({HEX}) in (?!.* (?:from|at) )|\b(?:[re]?ip|pc)[=: ]\s*({HEX})\b(?!.* in \S+\[)|^\[({HEX})\]$"
    rf"|^({HEX}) in \?\?",
    re.IGNORECASE,
)


class NoBase(InputError):
    """An address in some process, which may or may not be in its vDSO."""


def _cleaned(line: str) -> str:
    line = line[:_LONGEST_LINE].strip("\0")  # a machine that crashes can leave a run of zeros in its log
    return (_COLOUR.sub("", line) if "\x1b" in line else line).strip()


def _is_of_other_object(line: str) -> bool:
    """That is most of a profile, so it is told without a search."""
    return line.endswith(")") and _OTHER_OBJECT.match(line, line.rfind(" (") + 1) is not None


def frames_of(lines: Sequence[str]) -> dict[str, Frame]:
    """By the line as it is given."""
    frames, module, parse = {}, "", functools.lru_cache(_MOST_REMEMBERED)(frame_in)
    for given in lines:
        if given in frames or not (may_have_frame(given) or (module and "[.]" in given)):
            continue
        line = _cleaned(given)
        if line.endswith(_SAMPLE_ENDS):  # the last three words say it all, and a profile repeats them
            line = " ".join(line.rsplit(None, 3)[-3:])
        if heading := _PERF_HEADING.fullmatch(line):
            module = heading[1]
        elif _is_of_other_object(line) or (line.startswith(("<", "_")) and _NAME_ALONE.fullmatch(line)):
            continue  # a name alone is a question, and no tool's evidence
        elif frame := parse(line, module if "[.]" in line else ""):
            frames[given] = frame
    return frames


class Reader:
    def __init__(self, atlas: Atlas, frames: dict[str, Frame], lines: Sequence[str]) -> None:
        """`frames` are those of all the `lines` to be read: a crash log lists its mappings after its frames."""
        self.atlas, self.vdso, self.frames = atlas, atlas.vdso, frames
        self.base = process_base(self.vdso)
        distinct = dict.fromkeys(frames.values())
        self.bases: dict[int, set[int]] = {}  # by each page that the image would cover
        for frame in distinct:
            if frame.base is not None and len(self.bases) < _MOST_MAPPINGS:
                for page in range(frame.base, frame.base + len(self.vdso.data), PAGE):
                    self.bases.setdefault(page // PAGE, set()).add(frame.base)
        if self.base is not None or self.bases:
            labelled = (line for line in lines if (" in " in line or "<" in line) and line not in frames)
            distinct.update(dict.fromkeys(filter(None, (self._frame_by_base(_cleaned(line)) for line in labelled))))
        located = [self._with_offset(frame) for frame in distinct]
        self.evidence = Evidence(self.vdso, located, other_architecture(lines, self.vdso.abi))
        self._named = functools.cache(self._offset_of_name)
        self._placed = functools.cache(self._place_of)

    def place_in(self, given: str) -> Place | None:
        """Raises NoBase and Mismatch."""
        if frame := self.frames.get(given):
            if frame.names_a_place:
                return self._placed(frame)
            if frame.base is not None:
                return None
        line = _cleaned(given)
        if _is_of_other_object(line):
            return None
        if not _MEMORY_DUMP.match(line) and (place := vsyscall_in(line)):
            return place
        if found := _ALONE.fullmatch(line):
            return self._number(int(found[1], 16))
        if _NAME_ALONE.fullmatch(line):
            return self._at(self._named(line))
        if found := _IN_DATA_PAGE.fullmatch(line):
            region = next((r for r in self.atlas.data_pages if r.name == found[1]), None)
            offset = region.start + int(found[2], 16) if region else 0
            return self._at(offset) if region and offset < region.end else None
        return self._in_other_line(line)

    def describes_module(self, given: str) -> bool:
        """Whether the line only gives a base or a build id."""
        frame = self.frames.get(given)
        return frame is not None and not frame.names_a_place and (frame.base, frame.build_id) != (None, None)

    def demand(self, text: str) -> Place:
        """The place that an argument names, or else an error."""
        if place := self.place_in(text):
            return place
        name = _NAME_ALONE.fullmatch(text.strip())
        if name and not _ALONE.fullmatch(text.strip()) and self._named(name[1]) is None:
            known = sorted({*self.vdso.by_short_name, *(function.name for function in self.atlas.functions)})
            raise InputError(f"this {self.vdso.abi} vDSO has no function '{name[1]}'", suggest(name[1], known))
        if not re.search(r"\d", text):
            raise InputError(
                f"'{text[:200]}' is neither an address nor a file", "Write 0x7a3, [vdso]+0x7a3 or SYMBOL+0x1c."
            )
        start = "" if self.base is None else f" and starts at {self.base:#x}"
        raise InputError(
            f"'{text[:200]}' is not in the {self.vdso.abi} vDSO of {self.vdso.origin}",
            f"That vDSO is {len(self.vdso.data):#x} bytes long{start}. Choose another with --abi, --pid or --file.",
        )

    def _with_offset(self, frame: Frame) -> Frame:
        if frame.offset is None and frame.address is not None:
            return frame._replace(offset=self._offset_at(frame.address))
        return frame

    def _place_of(self, frame: Frame) -> Place | None:
        frame = self._with_offset(frame)
        self.evidence.check(frame)
        if frame.offset is not None:
            return self._at(frame.offset)
        start = self._named(frame.symbol) if frame.symbol else None
        if start is not None and frame.displacement is not None:
            offset = start + frame.displacement
            if frame.address is None or not (frame.address - offset) % PAGE:
                return self._at(offset)
        if frame.address is not None:
            return self._by_low_bits(frame, frame.address)
        remark = "the line names only the function, so this is its start; 'perf script' has each sample's address"
        return dataclasses.replace(place, remark=remark) if (place := self._at(start)) else None

    def _by_low_bits(self, frame: Frame, address: int) -> Place:
        offsets = self.atlas.candidates(address)
        if len(offsets) != 1:
            raise self._no_base(address)
        self.evidence.check(frame._replace(offset=offsets[0]))
        remark = f"deduced without a base address: no other instruction's address can end in {address % PAGE:03x}"
        return dataclasses.replace(self.atlas.place(offsets[0]), remark=remark)

    def _in_other_line(self, line: str) -> Place | None:
        if self.base is None and not self.bases:
            found = _PROGRAM_COUNTER.search(line)
            if found and (number := int(found[found.lastindex or 0], 16)) >= SMALLEST_ABSOLUTE:
                raise self._no_base(number)
        elif frame := self._frame_by_base(line):
            return self._placed(frame)
        return None

    def _frame_by_base(self, line: str) -> Frame | None:
        """For a line that does not name the vDSO, but has an address in it."""
        if not _MEMORY_DUMP.match(line):
            for number in (int(digits, 16) for digits in _LONG_NUMBER.findall(line)):
                if (self._from_base(number) or 0) > 0:
                    return frame_at(number, line)
        return None

    def _number(self, number: int) -> Place | None:
        if self._from_base(number) is not None:
            return self._placed(Frame(address=number, bits=bits_of(number)))
        if self.vdso.holds(number):
            return self._at(number - self.vdso.base)
        if number < SMALLEST_ABSOLUTE:
            return self._at(number)
        if self.base is None and not self.bases:
            raise self._no_base(number)
        return None

    def _offset_at(self, address: int) -> int | None:
        offset = self._from_base(address)
        return address - self.vdso.base if offset is None and self.vdso.holds(address) else offset

    def _from_base(self, number: int) -> int | None:
        if self.base is not None and self.atlas.holds(number - self.base):
            return number - self.base
        bases = self.bases.get(number // PAGE, ())
        return number - next(iter(bases)) if len(bases) == 1 else None

    def _no_base(self, number: int) -> NoBase:
        remedy = "Give the process with --pid, its core with --file, or the [vdso] line of its /proc/PID/maps."
        if bits_of(number) == self.vdso.elf.bits and (offsets := self.atlas.candidates(number)):
            remedy += f" If it is in this vDSO at all, it is at {' or '.join(map(hex, offsets))}."
        return NoBase(f"{number:#x} is an absolute address, and the vDSO's base address is unknown", remedy)

    def _offset_of_name(self, text: str) -> int | None:
        address = named_address(self.vdso, text, self.atlas.functions)
        return None if address is None else address - self.vdso.base

    def _at(self, offset: int | None) -> Place | None:
        return self.atlas.place(offset) if offset is not None and self.atlas.holds(offset) else None
