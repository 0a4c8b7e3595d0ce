"""Run each thunk in an emulator, beside the code that it stands in for."""

import ctypes
import struct

import pytest

from fixtures.elf_writer import TEXT, vdso_image
from vdsoscope._native import protocol
from vdsoscope.commands.trace import plan

unicorn = pytest.importorskip("unicorn", reason="needs unicorn")

VDSO, CODE, STACK, CALLER, DATA = 0x7000_0000, 0x7100_0000, 0x5000_0000, 0x1000, 0x2000
CONFIG = ctypes.sizeof(protocol.Config)


def words(*values):
    return struct.pack(f"<{len(values)}I", *values).hex()


# A gate that says "not made", and one that says "made". Neither changes anything else.
GATES = {
    "x86_64": ("39c0 c3", "85e4 c3"),
    "i386": ("39c0 c3", "85e4 c3"),
    "aarch64": (words(0xD2800010, 0xD65F03C0), words(0xD2800030, 0xD65F03C0)),
}
REGISTERS = {
    "x86_64": ["rdi", "rax", "rbx", "rcx", "rdx", "rsi", "rbp", *(f"r{n}" for n in range(8, 16))],
    "i386": ["edi", "eax", "ebx", "ecx", "edx", "esi", "ebp"],
    "aarch64": [f"x{n}" for n in range(30)],
}
FALLBACKS = {
    "x86_64": "b8e4000000 0f05 c3",
    "i386": "b809010000 cd80 c3",
    "aarch64": words(0xD2800E28, 0xD4000001, 0xD65F03C0),
}
# Each starts with what a patch must displace, and goes on to its ABI's fallback.
STARTS = [
    ("x86_64", "prologue", "55 4889e5 4157 4989e7 4c89fa 415f 5d"),
    ("x86_64", "landing pad", "f30f1efa 4889fa 4801d2"),
    ("x86_64", "only a jump", "e901000000 cc"),
    ("x86_64", "short branch", "83ff01 7401 c3"),
    ("x86_64", "near branch", "85ff 0f8501000000 c3"),
    ("x86_64", "relative load", "488b15f9f7ffff"),
    ("x86_64", "relative compare", "833df9f7ffff07 0f97c2"),
    ("x86_64", "relative address", "488d15f9f7ffff"),
    ("i386", "prologue", "55 89e5 57 56 5e 5f 5d"),
    ("i386", "call to the next instruction", "e800000000 5a"),
    ("i386", "pc thunk", "e802000000 eb04 8b1424c3"),
    ("i386", "short branch", "83ff01 7401 c3"),
    ("aarch64", "plain", words(0x91000401)),
    ("aarch64", "landing pad", words(0xD503245F, 0x91000401)),
    ("aarch64", "adr", words(0x10FFFFE1)),
    ("aarch64", "adrp", words(0x90000001)),
    ("aarch64", "jump", words(0x14000002, 0xD4200000)),
    ("aarch64", "cbz", words(0xB4000040, 0xD65F03C0)),
    ("aarch64", "tbz", words(0x36000040, 0xD65F03C0)),
]


def relocated(packed):
    header = protocol.PlanHeader.from_buffer_copy(packed)
    start = ctypes.sizeof(header)
    code = bytearray(packed[start : start + header.code_size])
    for each in (protocol.Relocation * header.relocation_count).from_buffer_copy(packed, start + len(code)):
        size = 8 if each.form == protocol.RelocationForm.BITS_64 else 4
        value = int.from_bytes(code[each.offset : each.offset + size], "little")
        shift = each.vdso_factor * VDSO + each.code_factor * CODE
        if each.form == protocol.RelocationForm.AARCH64_BRANCH:
            value = value >> 26 << 26 | (value + shift // 4) % 2**26
        else:
            value += shift
        code[each.offset : each.offset + size] = (value % 256**size).to_bytes(size, "little")
    return bytes(code)


class Machine:
    def __init__(self, abi, image):
        family, mode, self.names, self.stack_pointer = {
            "x86_64": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64, (unicorn.x86_const, "UC_X86_REG_"), "rsp"),
            "i386": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_32, (unicorn.x86_const, "UC_X86_REG_"), "esp"),
            "aarch64": (unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM, (unicorn.arm64_const, "UC_ARM64_REG_"), "sp"),
        }[abi]
        self.abi, self.cpu, self.events = abi, unicorn.Uc(family, mode), []
        for start in (VDSO, CODE, STACK - 0x8000, 0):
            self.cpu.mem_map(start, 0x10000)
        self.cpu.mem_write(VDSO, image)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self.on_syscall)
        if abi == "x86_64":
            self.cpu.hook_add(unicorn.UC_HOOK_INSN, self.on_syscall, aux1=unicorn.x86_const.UC_X86_INS_SYSCALL)

    def register(self, name):
        return getattr(self.names[0], self.names[1] + name.upper())

    def on_syscall(self, *_):
        self.events.append("syscall")

    def on_gate(self, *_):
        if self.abi == "aarch64":
            self.events.append(self.cpu.reg_read(self.register("x16")))
        else:
            pushed = self.cpu.reg_read(self.register(self.stack_pointer)) + (8 if self.abi == "x86_64" else 4)
            self.events.append(self.cpu.mem_read(pushed, 1)[0])

    def install(self, packed):
        code = relocated(packed)
        self.layout = protocol.Config.from_buffer_copy(code).layout
        self.cpu.mem_write(CODE, code)
        for patch in (protocol.Patch * self.layout.patch_count).from_buffer_copy(code, self.layout.patches):
            assert self.cpu.mem_read(VDSO + patch.offset, patch.size) == bytes(patch.before)[: patch.size]
            self.cpu.mem_write(VDSO + patch.offset, bytes(patch.after)[: patch.size])
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self.on_gate, begin=CODE + CONFIG, end=CODE + CONFIG)

    def call(self, address, argument):
        """The registers afterwards."""
        for n, name in enumerate(REGISTERS[self.abi]):
            self.cpu.reg_write(self.register(name), DATA + n if n else argument)
        self.cpu.reg_write(self.register(self.stack_pointer), STACK)
        self.cpu.mem_write(STACK, struct.pack("<Q", CALLER))
        if self.abi == "aarch64":
            self.cpu.reg_write(self.register("x30"), CALLER)
        self.cpu.emu_start(address, CALLER, count=500)
        return {name: self.cpu.reg_read(self.register(name)) for name in [*REGISTERS[self.abi], self.stack_pointer]}


def image_of(abi, code):
    return vdso_image(abi, bytes.fromhex(code), {"__vdso_clock_gettime": (0, len(bytes.fromhex(code)))})


@pytest.fixture
def hooked(monkeypatch):
    def make(abi, image, gate_makes_the_call=False):
        monkeypatch.setattr(plan, "LIVE_ABIS", (abi,))
        gate = bytes.fromhex(GATES[abi][gate_makes_the_call])
        monkeypatch.setattr(plan, "hook_code", lambda abi: (bytes(CONFIG) + gate, CONFIG))
        made = plan.make_plan(image)
        assert (made.hooked, made.blind) == (("clock_gettime",), ()), made
        machine = Machine(abi, image)
        machine.install(made.packed)
        return machine

    return make


starts = pytest.mark.parametrize(("abi", "start"), [pytest.param(a, s, id=f"{a} {name}") for a, name, s in STARTS])


@starts
@pytest.mark.parametrize("argument", [0, 1])
def test_the_function_does_what_it_did(abi, start, argument, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine = Machine(abi, image), hooked(abi, image)
    assert machine.call(VDSO + TEXT, argument) == plain.call(VDSO + TEXT, argument)
    assert machine.events == [protocol.Function.CLOCK_GETTIME, *[protocol.AT_FALLBACK, "syscall"] * len(plain.events)]


@starts
def test_the_real_function_can_be_called_past_the_gate(abi, start, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine = Machine(abi, image), hooked(abi, image)
    assert machine.call(CODE + machine.layout.real[0], 1) == plain.call(VDSO + TEXT, 1)
    assert protocol.Function.CLOCK_GETTIME not in machine.events


@pytest.mark.parametrize("abi", GATES)
def test_a_gate_that_makes_the_call_or_holds_back_the_syscall(abi, hooked):
    start = next(start for each, _, start in STARTS if each == abi)
    machine = hooked(abi, image_of(abi, start + FALLBACKS[abi]), gate_makes_the_call=True)
    untouched = Machine(abi, image_of(abi, FALLBACKS[abi][-8 if abi == "aarch64" else -2 :])).call(VDSO + TEXT, 1)
    assert machine.call(VDSO + TEXT, 1) == untouched
    machine.call(CODE + machine.layout.real[0], 1)
    assert machine.events == [protocol.Function.CLOCK_GETTIME, protocol.AT_FALLBACK]


@pytest.mark.parametrize(
    ("code", "reason"), [("31c0 c3", "no room for a jump"), ("ffcf 90 90 90 75f9 c3", "jumps to its start")]
)
def test_a_function_that_cannot_be_diverted_is_left_alone(code, reason, monkeypatch):
    monkeypatch.setattr(plan, "LIVE_ABIS", ("x86_64",))
    monkeypatch.setattr(plan, "hook_code", lambda abi: (bytes(CONFIG) + b"\xc3", CONFIG))
    other = bytes.fromhex("4889fa 4801d2" + FALLBACKS["x86_64"])
    exports = {"__vdso_clock_gettime": (0, len(other)), "__vdso_time": (len(other), len(bytes.fromhex(code)))}
    made = plan.make_plan(vdso_image("x86_64", other + bytes.fromhex(code), exports))
    assert made.hooked == ("clock_gettime",)
    assert [(name, reason in why) for name, why in made.left_alone] == [("time", True)]
