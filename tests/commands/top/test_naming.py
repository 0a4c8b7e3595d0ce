"""Samples in code that several exports share, with stacks made from the image's own unwind tables."""

import io
from collections import Counter

import capstone
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from tests.support import CORPUS, need_i386
from vdsoscope._native.sampler_protocol import STACK_BYTES
from vdsoscope.commands.top.naming import Charge, Naming, Sample
from vdsoscope.host.live import machine_vdso
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Vdso

STACK_POINTERS = {"x86_64": 7, "i386": 4}  # as DWARF numbers them
FILES = [path for path in CORPUS if path.name.startswith(("x86_64", "i386"))]
FILES_OF_64_BITS = [path for path in CORPUS if path.name.startswith(("x86_64", "aarch64"))]
SYSCALL_CODE = {"x86_64": b"\x0f\x05", "i386": b"\xcd\x80", "aarch64": b"\x01\x00\x00\xd4"}


@pytest.fixture(params=["x86_64", "i386", *FILES], ids=lambda each: getattr(each, "stem", each))
def vdso(request):
    if isinstance(request.param, str):
        need_i386()
        return machine_vdso(request.param)
    return Vdso(request.param.read_bytes(), request.param.name)


def return_slots(vdso):
    """By pc, how far above the stack pointer the return address lies, wherever the tables say so."""
    slots = {}
    for entry in ELFFile(io.BytesIO(vdso.data)).get_dwarf_info().EH_CFI_entries():
        if isinstance(entry, FDE):
            rows = entry.get_decoded().table
            ends = [*(row["pc"] for row in rows[1:]), entry["initial_location"] + entry["address_range"]]
            for row, end in zip(rows, ends, strict=True):
                if row["cfa"].reg == STACK_POINTERS[vdso.abi]:
                    slots |= dict.fromkeys(range(row["pc"], end), row["cfa"].offset - vdso.arch.word)
    return slots


def skip_if_no_helper_is_shared(vdso):
    """A helper is shared if two functions call it. This rests on the unwind tables, and not on our flow analysis."""
    image = ELFFile(io.BytesIO(vdso.data))
    entries = (entry for entry in image.get_dwarf_info().EH_CFI_entries() if isinstance(entry, FDE))
    sizes = {entry["initial_location"]: entry["address_range"] for entry in entries}
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_32 if vdso.abi == "i386" else capstone.CS_MODE_64)
    callers = Counter()
    for start, size in sizes.items():
        (offset,) = image.address_offsets(start)
        code = decoder.disasm_lite(vdso.data[offset : offset + size], start)
        callers.update({operand for _, _, mnemonic, operand in code if mnemonic == "call"})
    if not any(callers[hex(start)] > 1 for start in sizes):
        pytest.skip("needs a vDSO whose exports share a helper")


def calls_into_shared_code(vdso):
    """Each export, a call in its own code, and an instruction of the callee that another export reaches too."""
    layout = Layout(vdso)
    reaches = {name: layout.reach(export.address) for name, export in vdso.by_short_name.items()}
    for name, reach in reaches.items():
        others = {pc for other in reaches.values() if other is not reach for pc in other.instructions}
        for site in reach.callees.keys() - others:
            for callee in reach.callees[site]:
                inside = layout.reach(callee)
                for pc in inside.instructions.keys() & others:
                    if inside.state_at(pc):
                        yield name, reach.instructions[site].after - vdso.base, pc


@pytest.mark.mostly_slow
def test_the_return_address_tells_and_a_stale_one_does_not_mislead(vdso):
    naming, slots = Naming(vdso), return_slots(vdso)
    cases = [case for case in calls_into_shared_code(vdso) if case[2] in slots]
    assert cases or skip_if_no_helper_is_shared(vdso)
    for name, returns_to, pc in cases:
        stale = next(address for other, address, _ in cases if other != name)
        stack = {**dict.fromkeys(range(0, STACK_BYTES, vdso.arch.word), stale), slots[pc]: returns_to}
        is_fallback = vdso.abi == "i386" and vdso.data[: pc - vdso.base].endswith(SYSCALL_CODE["i386"])
        assert naming.charge(Sample(pc - vdso.base, False, None, stack, STACK_BYTES)) == Charge((name,), is_fallback)


def test_without_a_stack_it_names_every_candidate(vdso):
    naming = Naming(vdso)
    charges = [
        (name, naming.charge(Sample(pc - vdso.base, False, None, {}, 0)))
        for name, _, pc in calls_into_shared_code(vdso)
    ]
    assert any(charge for _, charge in charges) or skip_if_no_helper_is_shared(vdso)
    assert all(name in charge.exports and len(charge.exports) > 1 for name, charge in charges if charge)


def test_an_interrupt_is_no_fallback(vdso):
    naming, entry = Naming(vdso), vdso.function("clock_gettime").address - vdso.base
    assert naming.charge(Sample(entry, False, None, {}, STACK_BYTES)) == Charge(("clock_gettime",), False)
    assert naming.charge(Sample(entry, True, None, {}, STACK_BYTES)) is None


@pytest.mark.parametrize("path", [None, *FILES_OF_64_BITS], ids=lambda path: path.stem if path else "live")
def test_a_sample_that_waited_for_the_end_of_a_syscall_is_a_fallback(path):
    """The kernel returns with interrupts off, so the timer's interrupt comes at the next instruction of the vDSO."""
    vdso = Vdso(path.read_bytes(), path.name) if path else machine_vdso()
    naming, reach = Naming(vdso), Layout(vdso).reach(vdso.function("clock_gettime").address)
    offsets = {pc - vdso.base for pc in reach.instructions}
    fallbacks = {pc for pc in offsets if naming.charge(Sample(pc, False, pc, {}, STACK_BYTES)).is_fallback}
    assert fallbacks == {pc for pc in offsets if vdso.data[:pc].endswith(SYSCALL_CODE[vdso.abi])} != set()
