"""Unwind and line tables go through libraries. Whatever they make of bad ones, only `Damaged` or a note comes out."""

import random
from pathlib import Path

import pytest

from fixtures.elf_writer import TEXT, vdso_image
from tests.support import output_of, subject
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.debug_files import Dwarf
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


@pytest.mark.slow
def test_unwind_entries(program):
    def steps(program):
        return tuple(step_at(program, start + 1) for start in starts)

    starts = [start for start, _ in program.frames]
    assert any(steps(program))
    assert {steps(program), Damaged} <= outcomes(program, ".eh_frame", steps)


def test_source_lines(program):
    main, section = program.symbol_named("main").start, program.elf.section(".debug_abbrev")
    assert Lines(Dwarf(program.data)).frames(main)[-1].file.endswith("idle.c")
    data = bytearray(program.data)
    data[section.offset : section.offset + section.size] = b"\xff" * section.size
    lines = Lines(Dwarf(bytes(data)))
    assert (lines.frames(main), "damaged" in lines.problem) == ([], True)


def test_a_function_that_pushes_arguments_where_it_may_throw(tmp_path):
    code = "f: .cfi_startproc; nop; .cfi_escape 0x2e, 16; nop; .cfi_endproc; .globl f\n"
    output_of("cc", "-shared", "-xassembler", "-", "-o", tmp_path / "f.so", input=code)
    library = Program((tmp_path / "f.so").read_bytes())
    assert step_at(library, library.function_at(library.symbol_named("f").start)[1])


def test_code_of_another_machine_is_refused():
    with pytest.raises(Damaged, match="can be unwound"):
        step_at(Program(vdso_image("s390x", bytes(8), {"f": (0, 8)})), TEXT + 4)
