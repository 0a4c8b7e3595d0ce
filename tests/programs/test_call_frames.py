"""Our reading of .eh_frame agrees with pyelftools', and refuses damage."""

import random
from pathlib import Path

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from tests.support import subject
from vdsoscope.image.elf import Damaged, Elf
from vdsoscope.programs.call_frames import Saved, row_at

GNU_ARGS_SIZE = 0x2E  # which pyelftools parses, but refuses to decode


def entries_of(path):
    """Each FDE with its address."""
    with open(path, "rb") as file:
        elf = ELFFile(file)
        start = elf.get_section_by_name(".eh_frame")["sh_addr"]
        return [(start + each.offset, each) for each in elf.get_dwarf_info().EH_CFI_entries() if isinstance(each, FDE)]


def as_saved(rule):
    return Saved(
        offset=rule.arg if rule.type == "OFFSET" else None,
        expression=bytes(rule.arg) if rule.type == "EXPRESSION" else None,
        is_undefined=rule.type == "UNDEFINED",
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["calls.c", "throwing.cpp"])
def test_every_row_of_a_static_program_is_as_pyelftools_has_it(abi, name):
    path = subject(name, "-static", *["-m32"] * (abi == "i386" and name == "calls.c"))
    file, compared = Elf(Path(path).read_bytes()), 0
    for address, entry in entries_of(path):
        entry.instructions = [each for each in entry.instructions if each.opcode != GNU_ARGS_SIZE]
        for expected in {row["pc"]: row for row in entry.get_decoded().table}.values():
            row, cfa = row_at(file, address, expected["pc"] - entry["initial_location"]), expected["cfa"]
            if cfa.expr:
                assert row.cfa.expression == bytes(cfa.expr)
            else:
                assert (row.cfa.register, row.cfa.offset) == (cfa.reg, cfa.offset)
            assert row.registers == {key: as_saved(rule) for key, rule in expected.items() if isinstance(key, int)}
            assert row.is_signal_frame == (b"S" in entry.cie["augmentation"])
            compared += 1
    assert compared > 5000


def test_a_damaged_entry_is_read_or_refused():
    path = subject("calls.c")
    sound, entries, chance, refused = Path(path).read_bytes(), entries_of(path), random.Random(1), 0
    table = Elf(sound).section(".eh_frame")
    for _ in range(200):
        data = bytearray(sound)
        for _ in range(table.size // 20):
            data[table.offset + chance.randrange(table.size)] = chance.randrange(256)
        try:
            row_at(Elf(bytes(data)), chance.choice(entries)[0], 1 << 20)
        except Damaged:
            refused += 1
    assert 0 < refused < 200
