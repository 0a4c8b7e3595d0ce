"""Unwind and line tables go through pyelftools. Whatever it makes of bad ones, only `Damaged` comes out."""

import random
from pathlib import Path

import pytest

from fixtures.elf_writer import TEXT, vdso_image
from tests.support import subject
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.lines import Lines
from vdsoscope.programs.program import Program
from vdsoscope.programs.unwinding import step_at


@pytest.fixture(scope="module")
def program():
    return Program(Path(subject("idle.c", "-g")).read_bytes())


def outcomes(program, section_name, read):
    """What `read` gives for copies of the program with one byte of that section changed."""
    chance, section, found = random.Random(0), program.elf.section(section_name), set()
    for _ in range(150):
        data = bytearray(program.data)
        data[section.offset + chance.randrange(section.size)] = chance.choice((0, 0x0B, 0x3F, 0x7F, 0xFF))
        try:
            found.add(read(Program(bytes(data))))
        except Damaged:
            found.add(Damaged)
    return found


def test_unwind_entries(program):
    def steps(program):
        return tuple(step_at(program, start + 1) for start in starts)

    starts = [start for start, _ in program.frames]
    assert any(steps(program))
    assert {steps(program), Damaged} <= outcomes(program, ".eh_frame", steps)


@pytest.mark.parametrize("section", [".debug_line", ".debug_info", ".debug_abbrev"])
def test_source_lines(program, section):
    def place(program):
        return Lines(program).place(main)

    main = program.symbol_named("main").start
    assert place(program)[0].endswith("idle.c")
    assert {place(program), Damaged} <= outcomes(program, section, place)


def test_code_of_another_machine_is_refused():
    with pytest.raises(Damaged, match="can be unwound"):
        step_at(Program(vdso_image("s390x", bytes(8), {"f": (0, 8)})), TEXT + 4)
