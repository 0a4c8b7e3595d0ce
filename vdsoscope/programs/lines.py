"""Source files and lines, from DWARF."""

import bisect
import functools
import os
from typing import Any

from vdsoscope.image.elf import parsing
from vdsoscope.programs.program import Program
from vdsoscope.values import decode_name

_Row = tuple[int, int, str, int]  # start, end, file and line


class Lines:
    """Only the units that are asked about are parsed. Debug information that cannot be read is `Damaged`."""

    def __init__(self, program: Program) -> None:
        with parsing("the debug information"):
            self.dwarf = program.elf.parser.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            self.ranges = self.dwarf.get_aranges()
        self._rows = functools.cache(self._parse)

    @functools.cached_property
    def _unlisted(self) -> list[int]:
        """clang writes no .debug_aranges."""
        listed = {entry.info_offset for entry in self.ranges.entries} if self.ranges else set()
        return [unit.cu_offset for unit in self.dwarf.iter_CUs() if unit.cu_offset not in listed]

    def _may_hold(self, offset: int, address: int) -> bool:
        attributes = self.dwarf.get_CU_at(offset).get_top_DIE().attributes
        low, size = attributes.get("DW_AT_low_pc"), attributes.get("DW_AT_high_pc")
        return "DW_AT_ranges" in attributes or bool(low and size and 0 <= address - low.value < size.value)

    def _parse(self, offset: int) -> list[_Row]:
        unit = self.dwarf.get_CU_at(offset)
        table: Any = self.dwarf.line_program_for_CU(unit)
        if table is None:
            return []
        home = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
        old = table["version"] < 5  # then both lists start at 1
        folders = [b""] * old + list(table["include_directory"])
        paths = (
            os.path.join(home.value if home else b"", folders[file.dir_index], file.name)
            for file in table["file_entry"]
        )
        files = [""] * old + [os.path.normpath(decode_name(path)) for path in paths]
        rows, last = [], None
        for state in (entry.state for entry in table.get_entries() if entry.state):
            if last and last.address < state.address:
                rows.append((last.address, state.address, files[last.file], last.line))
            last = None if state.end_sequence else state
        return sorted(rows)

    def place(self, address: int) -> tuple[str, int] | None:
        with parsing("the debug information"):
            return self._place(address)

    def _place(self, address: int) -> tuple[str, int] | None:
        listed = self.ranges.cu_offset_at_addr(address) if self.ranges else None
        for offset in [listed] if listed is not None else (o for o in self._unlisted if self._may_hold(o, address)):
            rows = self._rows(offset)
            at = bisect.bisect(rows, (address + 1,)) - 1
            if at >= 0 and address < rows[at][1] and rows[at][3]:
                return rows[at][2:]
        return None
