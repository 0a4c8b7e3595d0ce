"""The vDSO's addresses in what profilers, debuggers and crash handlers print.

A small number means an offset only where the line says that it is the vDSO's, or holds nothing else.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence

from vdsoscope.commands.where.places import Atlas
from vdsoscope.commands.where.results import Place
from vdsoscope.errors import InputError
from vdsoscope.image.vdso import PAGE
from vdsoscope.listing.addresses import HEX, named_address, process_base
from vdsoscope.values import suggest

_LONGEST_LINE = 2000  # what follows is not looked at
_MOST_MAPPINGS = 1 << 16
_SMALLEST_ABSOLUTE = 1 << 20

_VDSO = r"(?:\[vdso(?:32|x32)?\]|linux-(?:vdso(?:32|64)?|gate)\.so\.1)"
_SYMBOL = r"[A-Za-z_][\w.$]*(?:@@?[\w.]+)?"
_DISPLACED = rf"{_SYMBOL} ?\+ ?(?:0x[0-9a-f]+|\d+)"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_NAMES_VDSO = re.compile(_VDSO)
_ALONE = re.compile(rf"(?:\[\.\]\s+)?({HEX})[:,]?")
_NAME_ALONE = re.compile(rf"<?({_SYMBOL})(?:\s*\+\s*\w+(?:/\w+)?)?>?")
_IN_DATA_PAGE = re.compile(rf"(\[vvar\w*\])\s*\+\s*({HEX})")
_MAPPINGS = (
    re.compile(rf"^({HEX})-{HEX} r.xp .*\[vdso\]$"),  # /proc/PID/maps, and the JVM's copy of it
    re.compile(rf"^({HEX})\s+0x\w+\s+0x\w+\s+0x0\s.*\[vdso\]$"),  # gdb's `info proc mappings`
    re.compile(rf"PERF_RECORD_MMAP.*\[({HEX})\(0x\w+\) @ .*\[vdso\]$"),
)
_PERF_REPORT_OF_VDSO = "# dso: [vdso]"  # with this heading, perf leaves that column out
_OTHER_OBJECTS = ("(/", "([kernel")  # as perf script ends a line
_PERF_REPORT = re.compile(r"\[\.\]\s+(\S+)")
_PERF_SCRIPT = re.compile(rf"(?<!\S)({HEX})\s+(?:(\S+)\s+)?\({_VDSO}\)")
_OFFSET = re.compile(rf"{_VDSO}(?:\s*|\()\+\s*({HEX})\b")  # also the JVM, glibc, systemd-coredump and sanitizers
_GLIBC_SYMBOL = re.compile(rf"{_VDSO}\(({_DISPLACED})\)")
_ANDROID = re.compile(rf"\bpc ({HEX})\s+{_VDSO}")
_KERNEL_LOG = re.compile(rf"\bip[ :]({HEX}) .* in {_VDSO}\[(?:{HEX},)?({HEX})\+")
_OWN_SYMBOL = re.compile(rf"\b(?=__vdso_|__kernel_){_DISPLACED}")  # no other object has such names
_MEMORY_DUMP = re.compile(r"0x\w+:\s+(?:[0-9a-f]{2} ){8}|0x\w+:\s+(?:[0-9a-f]{8} ){3}")  # the JVM's, around the pc
_LONG_NUMBER = re.compile(r"\b(?:0x)?([0-9a-fA-F]{8,16})\b")
_PROGRAM_COUNTER = re.compile(
    rf"^#\d+\s+({HEX}) in (?!.* (?:from|at) )|\b(?:[re]?ip|pc)[=: ]\s*({HEX})\b(?!.* in \S+\[)|^\[({HEX})\]$"
    rf"|^({HEX}) in \?\?",
    re.IGNORECASE,
)


class NoBase(InputError):
    """An address in some process, which may or may not be in its vDSO."""


class Reader:
    def __init__(self, atlas: Atlas, lines: Sequence[str]) -> None:
        """`lines` are all that will be read: a crash log lists its mappings after its frames."""
        self.atlas, self.vdso = atlas, atlas.vdso
        self.base = process_base(self.vdso)
        self.all_vdso = False
        self.bases: dict[int, set[int]] = {}  # by each page that the image would cover
        for line in (_cleaned(line) for line in lines if "[vdso]" in line):
            self.all_vdso |= line == _PERF_REPORT_OF_VDSO
            if (base := _mapping_in(line)) is not None and len(self.bases) < _MOST_MAPPINGS:
                for page in range(base, base + len(self.vdso.data), PAGE):
                    self.bases.setdefault(page // PAGE, set()).add(base)
        self._named = functools.cache(self._offset_of_name)
        self._deduced = functools.cache(self._by_low_bits)

    def place_in(self, line: str) -> Place | None:
        """Raises NoBase."""
        line = _cleaned(line)
        if line.endswith(")") and line[line.rfind(" (") + 1 :].startswith(_OTHER_OBJECTS):
            return None  # most of a profile, so it is told without a search
        if found := _ALONE.fullmatch(line):
            return self._number(int(found[1], 16), in_vdso=False)
        if _NAME_ALONE.fullmatch(line):
            return self._at(self._named(line))
        if found := _IN_DATA_PAGE.fullmatch(line):
            region = next((r for r in self.atlas.data_pages if r.name == found[1]), None)
            offset = region.start + int(found[2], 16) if region else 0
            return self._at(offset) if region and offset < region.end else None
        if _NAMES_VDSO.search(line):
            return self._in_line_of_vdso(line)
        if self.all_vdso and (found := _PERF_REPORT.search(line)):
            return self._word(found[1])
        return self._in_other_line(line)

    @staticmethod
    def is_mapping(line: str) -> bool:
        return _mapping_in(_cleaned(line)) is not None

    def demand(self, text: str) -> Place:
        """The place that an argument names, or else an error."""
        if place := self.place_in(text):
            return place
        name = _NAME_ALONE.fullmatch(text.strip())
        if name and not _ALONE.fullmatch(text.strip()) and self._named(name[1]) is None:
            known = sorted({*self.vdso.by_short_name, *(function.name for function in self.atlas.functions)})
            raise InputError(f"this {self.vdso.abi} vDSO has no function '{name[1]}'", suggest(name[1], known))
        if not re.search(r"\d", text):
            raise InputError(f"'{text[:200]}' is no address and no file", "Write 0x7a3, [vdso]+0x7a3 or SYMBOL+0x1c.")
        start = "" if self.base is None else f" and starts at {self.base:#x}"
        raise InputError(
            f"'{text[:200]}' names no place in the {self.vdso.abi} vDSO of {self.vdso.origin}",
            f"That is {len(self.vdso.data):#x} bytes long{start}. Pick another with --abi, --pid or --file.",
        )

    def _in_line_of_vdso(self, line: str) -> Place | None:
        if _mapping_in(line) is not None or ("linux-gate" in line and self.vdso.elf.bits == 64):
            return None
        if found := _PERF_SCRIPT.search(line):
            return self._sample(int(found[1], 16), found[2] or "")
        if found := _KERNEL_LOG.search(line):
            return self._at(int(found[1], 16) - int(found[2], 16))
        if found := _OFFSET.search(line) or _ANDROID.search(line):
            return self._at(int(found[1], 16))
        if found := _GLIBC_SYMBOL.search(line):
            return self._at(self._named(found[1]))
        if found := _PERF_REPORT.search(line):
            return self._word(found[1])
        return self._in_other_line(line)

    def _in_other_line(self, line: str) -> Place | None:
        if (self.base is not None or self.bases) and not _MEMORY_DUMP.match(line):
            for digits in _LONG_NUMBER.findall(line):
                if (offset := self._from_base(int(digits, 16))) is not None and offset > 0:
                    return self._at(offset)
        if "__" in line and (found := _OWN_SYMBOL.search(line)):
            return self._at(self._named(found[0]))
        if self.base is None and not self.bases and (found := _PROGRAM_COUNTER.search(line)):
            number = int(found[found.lastindex or 0], 16)
            if number >= _SMALLEST_ABSOLUTE:
                raise self._no_base(number)
        return None

    def _sample(self, number: int, symbol: str) -> Place | None:
        if number >= _SMALLEST_ABSOLUTE and "+" in symbol and (offset := self._named(symbol)) is not None:
            return self._at(offset)
        return self._number(number, in_vdso=True)

    def _word(self, word: str) -> Place | None:
        if re.fullmatch(HEX, word):
            return self._number(int(word, 16), in_vdso=True)
        place = self._at(self._named(word))
        if place is None or "+" in word:
            return place
        remark = "the line names only the function, so this is its start; 'perf script' has each sample's address"
        return dataclasses.replace(place, remark=remark)

    def _number(self, number: int, in_vdso: bool) -> Place | None:
        if (offset := self._from_base(number)) is not None:
            return self._at(offset)
        if self.vdso.holds(number):
            return self._at(number - self.vdso.base)
        if number < _SMALLEST_ABSOLUTE:
            return self._at(number)
        if in_vdso and (place := self._deduced(number % PAGE)):
            return place
        if in_vdso or (self.base is None and not self.bases):
            raise self._no_base(number)
        return None

    def _from_base(self, number: int) -> int | None:
        if self.base is not None and self.atlas.holds(number - self.base):
            return number - self.base
        bases = self.bases.get(number // PAGE, ())
        return number - next(iter(bases)) if len(bases) == 1 else None

    def _by_low_bits(self, low: int) -> Place | None:
        offsets = self.atlas.candidates(low)
        if len(offsets) != 1:
            return None
        remark = f"deduced, as no base was given: only this instruction's address can end in {low:03x}"
        return dataclasses.replace(self.atlas.place(offsets[0]), remark=remark)

    def _no_base(self, number: int) -> NoBase:
        remedy = "Give that process's --pid, or its core as --file, or its line of /proc/PID/maps with the address."
        if offsets := self.atlas.candidates(number):
            remedy += f" If it is in this vDSO at all, it is at {' or '.join(map(hex, offsets))}."
        return NoBase(f"{number:#x} is an address in a process, and nothing says where that had its vDSO", remedy)

    def _offset_of_name(self, text: str) -> int | None:
        address = named_address(self.vdso, text, self.atlas.functions)
        return None if address is None else address - self.vdso.base

    def _at(self, offset: int | None) -> Place | None:
        return self.atlas.place(offset) if offset is not None and self.atlas.holds(offset) else None


def _cleaned(line: str) -> str:
    line = line[:_LONGEST_LINE].strip("\0")  # a machine that crashes can leave a run of zeros in its log
    return (_COLOUR.sub("", line) if "\x1b" in line else line).strip()


def _mapping_in(line: str) -> int | None:
    if not line.endswith("[vdso]"):
        return None
    return next((int(found[1], 16) for pattern in _MAPPINGS if (found := pattern.search(line))), None)
