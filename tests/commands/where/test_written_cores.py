"""Cores that this machine cannot make: aarch64's, those without a vDSO, and damaged ones."""

import contextlib
import random
import struct

import pytest

import vdsoscope
from fixtures.elf_writer import TEXT, Packer, vdso_image
from tests.support import CORPUS, run

BASE, STACK, STACK_SIZE = 0xFFFF_8000_0000, 0xFFFF_F000_0000, 0x4000
SIGABRT, SIGSEGV, SIGSYS, SI_TKILL, SI_KERNEL = 6, 11, 31, -6, 0x80
CODE = {
    "stp x29, x30, [sp, #-16]!": 0xA9BF7BFD,
    "mov x5, x1": 0xAA0103E5,
    "adr x2, the data page": 0x10FF0002,
    "ldr w3, [x2]": 0xB9400043,
    "mrs x4, cntvct_el0": 0xD53BE044,
    "str x4, [x5, #8]": 0xF90004A4,
    "str x4, [x7]": 0xF90000E4,
    "svc #0": 0xD4000001,
    "ldp x29, x30, [sp], #16": 0xA8C17BFD,
    "ret": 0xD65F03C0,
}
IMAGE = vdso_image("aarch64", struct.pack("<10I", *CODE.values()), {"__kernel_clock_gettime": (0, 40)})
DATA = BASE + TEXT + 8 - 0x2000


def pc_of(text):
    return BASE + TEXT + 4 * list(CODE).index(text)


def siginfo(number, code, address=0, syscall=0):
    return struct.pack("<iii4xQi", number, 0, code, address, syscall).ljust(128, b"\0")


def registers(pc, sp=STACK + 0x100, **others):
    return struct.pack("<34Q", *(others.get(f"x{n}", 0) for n in range(31)), sp, pc, 0)


def core(saved, signal, stack=b"", blocked=0, image=IMAGE, abi="aarch64", dumper=False):
    p = Packer(abi)
    status = struct.pack("<12xh2xQQi76x", signal[0], 0, blocked, 77) + saved
    notes = p.note(b"CORE", 1, status) + p.note(b"CORE", 0x53494749, signal)
    if dumper:  # it starts with the process, and the thread that crashed need not be its first
        notes = p.note(b"CORE", 3, bytes(136)) + p.note(b"CORE", 1, bytes(len(status))) + notes
    notes += p.note(b"CORE", 6, p.pack("4W", 33, BASE if image else 0, 0, 0))
    headers = p.header(4, 3) + p.segment(4, 0, 512, 0, len(notes)) + p.segment(1, 6, 4096, STACK, STACK_SIZE)
    headers += p.segment(1, 5, 4096 + STACK_SIZE, BASE, len(image))
    return (headers.ljust(512, b"\0") + notes).ljust(4096, b"\0") + stack.ljust(STACK_SIZE, b"\0") + image


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "core").write_bytes(data)
        return vdsoscope.where(file=tmp_path / "core")

    return read


@pytest.mark.parametrize(
    ("text", "values", "signal", "kind"),
    [
        ("str x4, [x5, #8]", {"x5": 16}, (SIGSEGV, 1, 24), "bad-pointer"),
        ("str x4, [x5, #8]", {"x5": 0x7F << 56 | 16}, (SIGSEGV, 1, 24), "bad-pointer"),
        ("str x4, [x5, #8]", {"x5": 16}, (SIGSEGV, 1, 0x9000), "unknown"),
        ("str x4, [x5, #8]", {"x5": 16}, (SIGSEGV, 0, 42), "sent"),
        ("str x4, [x7]", {"x7": 16, "x1": 16}, (SIGSEGV, 1, 16), "unknown"),
        ("ldr w3, [x2]", {"x2": DATA}, (SIGSEGV, 1, DATA), "missing-data-page"),
        ("mrs x4, cntvct_el0", {}, (SIGSEGV, SI_KERNEL), "forbidden-counter"),
        ("stp x29, x30, [sp, #-16]!", {"sp": STACK}, (SIGSEGV, 1, STACK - 16), "bad-stack"),
    ],
)
def test_aarch64(read, text, values, signal, kind):
    result = read(core(registers(pc_of(text), **values), siginfo(*signal)))
    assert (result.crash.kind, result.crash.thread, result.crash.calls) == (kind, 77, ("clock_gettime",))
    assert (result.crash.cause is None) == (kind == "unknown")
    assert result.crash.argument == (2 if kind == "bad-pointer" else None)
    assert [place.address for place in result.places] == [pc_of(text) - BASE]


def test_aarch64_seccomp(read):
    after = pc_of("svc #0") + 4
    result = read(core(registers(after), siginfo(SIGSYS, 1, after, 113)))
    assert (result.crash.kind, result.crash.syscall, result.places[0].text) == ("seccomp", "clock_gettime", "svc #0")


@pytest.mark.parametrize("in_handler", [True, False])
def test_aarch64_signal_frame(read, in_handler):
    blocked = in_handler << SIGSEGV - 1
    found = read(core(registers(0x400000), siginfo(SIGABRT, SI_TKILL), fault_frame(), blocked)).crash
    assert (found.kind, found.reraised_as) == (("bad-pointer", "SIGABRT") if in_handler else ("elsewhere", None))
    assert in_handler or "the process may have survived" in found.remark


def fault_frame():
    context = bytes(176) + struct.pack("<Q", 24) + registers(pc_of("str x4, [x5, #8]"), STACK + 0x3000, x5=16)
    return bytes(0x800) + siginfo(SIGSEGV, 1, 24) + context + struct.pack("<8xII", 0x46508001, 528)


@pytest.mark.parametrize(("stack", "kind"), [(fault_frame(), "bad-pointer"), (b"", "unknown")], ids=["frame", "none"])
def test_a_dump_with_the_faults_signal_and_the_handlers_registers(read, stack, kind):
    waiting = registers(STACK + 4)
    stack = struct.pack("<I", CODE["svc #0"]) + stack[4:]
    found = read(core(waiting, siginfo(SIGSEGV, 1, 24), stack, dumper=True)).crash
    assert (found.kind, found.in_vdso, found.thread) == (kind, kind == "bad-pointer", 77)


def test_an_old_frame_is_not_blamed_for_a_fault_at_the_same_address(read):
    assert (
        read(core(registers(0x400000), siginfo(SIGSEGV, 1, 24), fault_frame(), dumper=True)).crash.kind == "elsewhere"
    )


@pytest.mark.parametrize("signal", [siginfo(SIGABRT, SI_TKILL), siginfo(0, 0)], ids=["aborted", "running"])
def test_a_dump_that_cannot_show_whether_a_handler_ran_denies_nothing(read, signal):
    found = read(core(registers(0x400000), signal, fault_frame(), dumper=True)).crash
    assert (found.kind, "survived" in found.remark) == ("unknown", True)


@pytest.mark.parametrize("path", [path for path in CORPUS if path.name.startswith("aarch64")], ids=lambda p: p.name)
def test_every_store_of_a_real_clock_gettime_is_its_timespec_or_its_stack(read, path):
    code = [each for f in vdsoscope.disasm("clock_gettime", file=path).functions for each in f.instructions]
    stores = [i for i in code if i.reached and i.text.startswith("st") and "[x" in i.text and "[x29" not in i.text]
    assert stores
    for store in stores:
        saved = registers(BASE + store.address, **{f"x{n}": 16 for n in range(29)})
        found = read(core(saved, siginfo(SIGSEGV, 1, 24), image=path.read_bytes())).crash
        assert (found.kind, found.argument) == ("bad-pointer", 2), store


def x86_core(pc, fault):
    return core(struct.pack("<27Q", *[0] * 16, pc, *[0] * 10), siginfo(SIGSEGV, 1, fault), image=b"", abi="x86_64")


def test_a_missing_vsyscall_page_needs_no_vdso(read):
    called = read(x86_core(0xFFFFFFFFFF600400, 0xFFFFFFFFFF600400)).crash
    assert (called.kind, called.calls, "vsyscall=xonly" in called.remedy) == ("vsyscall", ("time",), True)
    assert "vsyscall=emulate" in read(x86_core(0x400000, 0xFFFFFFFFFF600400)).crash.remedy


@pytest.mark.parametrize("command", ["where", "info"])
def test_a_whole_core_without_a_vdso_says_only_that(tmp_path, command):
    (tmp_path / "core").write_bytes(x86_core(0x400000, 0))
    said = run(command, "--file", tmp_path / "core", status=2).stderr
    assert "has no vDSO" in said
    assert "again" not in said


@pytest.mark.slow
def test_a_damaged_core_is_answered_or_refused(read):
    chance, answered = random.Random(1), 0
    sound = core(registers(pc_of("str x4, [x5, #8]"), x5=16), siginfo(SIGSEGV, 1, 24))
    for _ in range(150):
        data = bytearray(sound)
        for _ in range(8):
            data[chance.randrange(16, 1200)] = chance.choice((0, 1, 0x80, 0xFF))
        with contextlib.suppress(vdsoscope.InputError):
            answered += bool(read(data).crash)
    assert 0 < answered < 150


@pytest.mark.parametrize(("stack", "kind"), [(fault_frame(), "bad-pointer"), (b"", "unknown")], ids=["frame", "none"])
def test_a_signal_that_was_raised_again_arrives_after_its_handler_has_returned(read, stack, kind):
    back = registers(pc_of("str x4, [x5, #8]"), STACK + 0x3000, x5=16)
    found = read(core(back, siginfo(SIGSEGV, SI_TKILL, 77), stack)).crash
    assert (found.kind, found.in_vdso) == (kind, True)


def test_a_handler_that_crashes_does_not_hide_the_fault_before(read):
    result = read(core(registers(0x400000), siginfo(SIGSEGV, 1, 8), fault_frame()))
    assert "[vdso]+" in result.crash.remark
    assert "The crash was not in the vDSO" not in vdsoscope.to_text(result)
