"""Run each thunk in an emulator, beside the code that it stands in for."""

import ctypes
import itertools
import struct

import pytest

from fixtures.elf_writer import TEXT, vdso_image
from tests.support import CORPUS
from vdsoscope._native import protocol
from vdsoscope.engine.patching import planner, thunks_x86
from vdsoscope.image.elf import Elf

unicorn = pytest.importorskip("unicorn", reason="needs unicorn")

VDSO, CODE, STACK, CALLER, DATA = 0x7000_0000, 0x7100_0000, 0x5000_0000, 0x1000, 0x2000
CONFIG = ctypes.sizeof(protocol.Config)
MAPPING = 8192


def words(*values):
    return struct.pack(f"<{len(values)}I", *values).hex()


# A trampoline that says "not made", and one that says "made". Neither changes anything else.
TRAMPOLINES = {
    "x86_64": ("39c0 c3", "85e4 c3"),
    "i386": ("39c0 c3", "85e4 c3"),
    "aarch64": (words(0xD2800010, 0xD65F03C0), words(0xD2800030, 0xD65F03C0)),
}
REGISTERS = {
    "x86_64": ["rdi", "rax", "rbx", "rcx", "rdx", "rsi", "rbp", *(f"r{n}" for n in range(8, 16))],
    "i386": ["edi", "eax", "ebx", "ecx", "edx", "esi", "ebp"],
    "aarch64": [f"x{n}" for n in range(30)],
}
NUMBERED = {
    "x86_64": ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))],
    "i386": ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"],
    "aarch64": [*(f"x{n}" for n in range(31)), "sp"],
}
FALLBACKS = {
    "x86_64": "b8e4000000 0f05 c3",
    "i386": "b809010000 cd80 c3",
    "aarch64": words(0xD2800E28, 0xD4000001, 0xD65F03C0),
}
# Each starts with what a patch must displace, and goes on to its ABI's fallback.
STARTS = [
    ("x86_64", "prologue", "55 4889e5 4157 4989e7 b907000000 4c89fa 415f 5d"),
    ("x86_64", "landing pad", "f30f1efa 4889fa 4801d2"),
    ("x86_64", "only a jump", "e901000000 cc"),
    ("x86_64", "short branch", "83ff01 7406 ba07000000 c3"),
    ("x86_64", "near branch", "85ff 0f8501000000 c3"),
    ("x86_64", "relative load", "488b15f9f7ffff"),
    ("x86_64", "relative compare", "833df9f7ffff07 0f97c2"),
    ("x86_64", "relative address", "488d15f9f7ffff"),
    ("x86_64", "zeroed register", "31d2 85ff b907000000 0f94c2"),
    ("x86_64", "argument widened", "4863ff 4889fa"),
    ("x86_64", "room on the stack", "4883ec18 4889fa b907000000 4883c418"),
    ("x86_64", "aligned stack", "55 4889e5 53 4883e4f0 4883ec10 bb07000000 488b5df8 c9"),
    ("x86_64", "saved by a store", "55 4889e5 4883ec20 48895df0 4889f3 ba07000000 488b5df0 c9"),
    ("x86_64", "argument kept elsewhere", "4989f2 31f6 ba07000000 4c89d6"),
    ("x86_64", "call", "53 4889fb 4889e7 e806000000 4889df 5b eb04 4889da c3"),
    ("x86_64", "data in the red zone", "48897c24f0 b8e4000000 0f05 488b5424f0 c3"),
    ("x86_64", "red zone by the frame pointer", "55 4889e5 b907000000 48897d88 b8e4000000 0f05 488b5588 5d c3"),
    ("i386", "registers shuffled", "89da 89f3 89f9 89d3"),
    ("i386", "prologue", "55 89e5 57 56 b907000000 5e 5f 5d"),
    ("i386", "call to the next instruction", "e800000000 5a"),
    ("i386", "pc thunk", "e802000000 eb04 8b1424c3"),
    ("i386", "short branch", "83ff01 7406 ba07000000 c3"),
    ("aarch64", "plain", words(0x91000401)),
    ("aarch64", "landing pad", words(0xD503245F, 0x91000401)),
    ("aarch64", "adr", words(0x10FFFFE1)),
    ("aarch64", "adrp", words(0x90000001)),
    ("aarch64", "jump", words(0x14000002, 0xD4200000)),
    ("aarch64", "cbz", words(0xB4000040, 0xD65F03C0)),
    ("aarch64", "tbz", words(0x36000040, 0xD65F03C0)),
]


class Unpacked:
    def __init__(self, packed):
        header = protocol.PlanHeader.from_buffer_copy(packed)
        at = ctypes.sizeof(header) + header.code_size
        code = bytearray(packed[ctypes.sizeof(header) : at])
        lists = []
        for struct_type, count in (
            (protocol.Relocation, header.relocation_count),
            (protocol.Exit, header.exit_count),
        ):
            lists.append((struct_type * count).from_buffer_copy(packed, at))
            at += ctypes.sizeof(lists[-1])
        relocations, self.exits = lists
        for each in relocations:
            place = slice(each.offset, each.offset + each.size)
            code[place] = (int.from_bytes(code[place], "little") + CODE).to_bytes(each.size, "little")
        self.code = bytes(code)
        self.layout = protocol.Config.from_buffer_copy(code).layout
        self.thunks = self.code[self.layout.thunks_after :][: self.layout.thunks_size]
        self.patches = (protocol.Patch * self.layout.patch_count).from_buffer_copy(code, self.layout.patches)


class Machine:
    def __init__(self, abi, image, vdso=VDSO):
        family, mode, self.names, self.stack_pointer = {
            "x86_64": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64, (unicorn.x86_const, "UC_X86_REG_"), "rsp"),
            "i386": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_32, (unicorn.x86_const, "UC_X86_REG_"), "esp"),
            "aarch64": (unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM, (unicorn.arm64_const, "UC_ARM64_REG_"), "sp"),
        }[abi]
        self.abi, self.vdso, self.cpu, self.events = abi, vdso, unicorn.Uc(family, mode), []
        for start in (vdso, CODE, STACK - 0x8000, 0):
            self.cpu.mem_map(start, 0x10000)
        self.cpu.mem_write(vdso, image)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self.on_syscall)
        if abi == "x86_64":
            self.cpu.hook_add(unicorn.UC_HOOK_INSN, self.on_syscall, aux1=unicorn.x86_const.UC_X86_INS_SYSCALL)

    def register(self, name):
        return getattr(self.names[0], self.names[1] + name.upper())

    def on_syscall(self, *_):
        self.events.append("syscall")

    def on_trampoline(self, *_):
        if self.abi == "aarch64":
            self.events.append(self.cpu.reg_read(self.register("x16")))
        else:
            pushed = self.cpu.reg_read(self.register(self.stack_pointer)) + (8 if self.abi == "x86_64" else 4)
            self.events.append(self.cpu.mem_read(pushed, 1)[0])

    def install(self, packed):
        self.plan = Unpacked(packed)
        self.cpu.mem_write(CODE, self.plan.code)
        self.cpu.mem_write(self.vdso + self.plan.layout.thunks, self.plan.thunks)
        for patch in self.plan.patches:
            assert self.cpu.mem_read(self.vdso + patch.offset, patch.size) == bytes(patch.before)[: patch.size]
            self.cpu.mem_write(self.vdso + patch.offset, bytes(patch.after)[: patch.size])
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self.on_trampoline, begin=CODE + CONFIG, end=CODE + CONFIG)

    def start(self, offset, argument):
        for n, name in enumerate(REGISTERS[self.abi]):
            self.cpu.reg_write(self.register(name), DATA + n if n else argument)
        self.cpu.reg_write(self.register(self.stack_pointer), STACK)
        self.cpu.mem_write(STACK, struct.pack("<Q", CALLER))
        if self.abi == "aarch64":
            self.cpu.reg_write(self.register("x30"), CALLER)
        self.pc = self.vdso + offset

    def run(self, steps=500):
        """The registers afterwards."""
        self.cpu.emu_start(self.pc, CALLER, count=steps)
        self.pc = self.cpu.reg_read(self.register({"x86_64": "rip", "i386": "eip", "aarch64": "pc"}[self.abi]))
        return {name: self.cpu.reg_read(self.register(name)) for name in [*REGISTERS[self.abi], self.stack_pointer]}

    def call(self, offset, argument):
        self.start(offset, argument)
        return self.run()

    def take_exit(self):
        """As the tracer does. False outside the thunks."""
        layout, offset = self.plan.layout, self.pc - self.vdso
        exits = [each for each in self.plan.exits if each.start <= offset < each.end]
        if not exits:
            assert not 0 <= offset - layout.thunks < layout.thunks_size
            return False
        (exit,) = exits
        numbered = [self.register(name) for name in NUMBERED[self.abi]]
        for each in exit.assignments[: exit.assignment_count]:
            value = self.cpu.reg_read(numbered[each.source]) + each.offset
            if each.is_load:
                value = int.from_bytes(self.cpu.mem_read(value, 4 if self.abi == "i386" else 8), "little")
            self.cpu.reg_write(numbered[each.target], value)
        self.pc = self.vdso + exit.resume
        return True


def image_of(abi, code):
    image = vdso_image(abi, bytes.fromhex(code), {"__vdso_clock_gettime": (0, len(bytes.fromhex(code)))})
    return image.ljust(MAPPING, b"\0")


@pytest.fixture
def planned(monkeypatch):
    def make(abi, image, trampoline_makes_the_call=False):
        config = protocol.Config(trampoline=protocol.TrampolineLabels(start=CONFIG))
        trampoline = bytes.fromhex(TRAMPOLINES[abi][trampoline_makes_the_call])
        hook = (bytes(config) + trampoline).ljust(CONFIG + 64 - CONFIG % 16, b"\0")
        monkeypatch.setattr(planner, "LIVE_ABIS", (abi,))
        monkeypatch.setattr(thunks_x86, "cpu_flags", set)
        monkeypatch.setattr(planner, "hook_code", lambda abi: hook)
        return planner.make_plan(image)

    return make


@pytest.fixture
def hooked(planned):
    def make(abi, image, trampoline_makes_the_call=False, vdso=VDSO):
        made = planned(abi, image, trampoline_makes_the_call)
        assert (made.hooked, made.blind) == (("clock_gettime",), ()), made
        machine = Machine(abi, image, vdso)
        machine.install(made.packed)
        return machine

    return make


starts = pytest.mark.parametrize(("abi", "start"), [pytest.param(a, s, id=f"{a} {name}") for a, name, s in STARTS])


@pytest.mark.mostly_slow
@starts
@pytest.mark.parametrize(("argument", "vdso"), [(0, VDSO), (1, VDSO), (1, 0x2000_0000)])
def test_the_function_does_what_it_did_wherever_it_lies(abi, start, argument, vdso, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine = Machine(abi, image, vdso), hooked(abi, image, vdso=vdso)
    assert machine.call(TEXT, argument) == plain.call(TEXT, argument)
    assert machine.events == [protocol.Function.CLOCK_GETTIME, *[protocol.AT_FALLBACK, "syscall"] * len(plain.events)]


@starts
def test_the_real_function_can_be_called_past_the_trampoline(abi, start, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine = Machine(abi, image), hooked(abi, image)
    assert machine.call(machine.plan.layout.real[0], 1) == plain.call(TEXT, 1)
    assert protocol.Function.CLOCK_GETTIME not in machine.events


@pytest.mark.mostly_slow
@starts
def test_a_thread_taken_out_at_any_instruction_ends_as_it_would_have(abi, start, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine, exits_taken = Machine(abi, image), hooked(abi, image), 0
    expected = plain.call(TEXT, 1)
    for steps in itertools.count(1):
        machine.start(TEXT, 1)
        machine.run(steps)
        if machine.pc == CALLER:
            break
        if machine.take_exit():
            exits_taken += 1
            plain.cpu.context_restore(machine.cpu.context_save())
            plain.cpu.mem_write(STACK - 0x1000, bytes(machine.cpu.mem_read(STACK - 0x1000, 0x2000)))
            plain.pc = machine.pc
            assert plain.run() == expected, steps
    assert exits_taken >= 5


@pytest.mark.mostly_slow
@starts
@pytest.mark.parametrize("argument", [0, 1])
def test_a_context_that_was_parked_at_any_instruction_goes_on_in_the_patched_code(abi, start, argument, hooked):
    image = image_of(abi, start + FALLBACKS[abi])
    plain, machine = Machine(abi, image), hooked(abi, image)
    expected = plain.call(TEXT, argument)
    for steps in itertools.count(1):
        plain.start(TEXT, argument)
        plain.run(steps)
        if plain.pc == CALLER:
            break
        machine.cpu.context_restore(plain.cpu.context_save())
        machine.cpu.mem_write(STACK - 0x1000, bytes(plain.cpu.mem_read(STACK - 0x1000, 0x2000)))
        machine.pc = plain.pc
        assert machine.run() == expected, steps


@pytest.mark.parametrize("abi", TRAMPOLINES)
def test_a_trampoline_that_makes_the_call_or_holds_back_the_syscall(abi, hooked):
    start = next(start for each, name, start in STARTS if each == abi and name in ("prologue", "plain"))
    machine = hooked(abi, image_of(abi, start + FALLBACKS[abi]), trampoline_makes_the_call=True)
    untouched = Machine(abi, image_of(abi, FALLBACKS[abi][-8 if abi == "aarch64" else -2 :])).call(TEXT, 1)
    assert machine.call(TEXT, 1) == untouched
    machine.call(machine.plan.layout.real[0], 1)
    assert machine.events == [protocol.Function.CLOCK_GETTIME, protocol.AT_FALLBACK]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("31c0 c3", "no room for a jump"),
        ("55 4889e5 4889fa 5d c3", "no room for a jump"),  # a context could be parked within the jump
        ("83ff01 7408 488b06 ba07000000 c3", "no room for a jump"),  # the load would lose its guard
        ("ffcf 90 90 90 75f9 c3", "jumps to its start"),
        ("ffcf ba07000000 c3", "no room for a jump"),  # the decrement could not be taken back
    ],
)
def test_a_function_that_cannot_be_diverted_is_left_alone(code, reason, planned):
    other = bytes.fromhex("4889fa 4801d2" + FALLBACKS["x86_64"])
    exports = {"__vdso_clock_gettime": (0, len(other)), "__vdso_time": (len(other), len(bytes.fromhex(code)))}
    made = planned("x86_64", vdso_image("x86_64", other + bytes.fromhex(code), exports).ljust(MAPPING, b"\0"))
    assert made.hooked == ("clock_gettime",)
    assert [(name, reason in why) for name, why in made.left_alone] == [("time", True)]


def test_thunks_that_need_the_section_headers_place_hide_those(planned):
    image = image_of("x86_64", "4889fa 4801d2" + FALLBACKS["x86_64"])
    end = Elf(image).header.e_shoff + 3 * 64
    roomy, tight = (
        Unpacked(planned("x86_64", image[:size]).packed) for size in (MAPPING, end + protocol.KEPT_FOR_INJECTION)
    )
    assert (roomy.layout.thunks >= end, [patch.offset for patch in roomy.patches if patch.offset < 64]) == (True, [])
    assert (tight.layout.thunks < end, [patch.offset for patch in tight.patches if patch.offset < 64]) == (True, [60])
    assert "no room" in planned("x86_64", image[:end]).refusal


@pytest.mark.parametrize(
    "path", [path for path in CORPUS if path.name.startswith(tuple(TRAMPOLINES))], ids=lambda path: path.stem
)
def test_every_function_and_fallback_of_a_real_image_is_diverted(path, planned):
    image = path.read_bytes()
    made = planned(path.name.partition("-")[0], image + bytes(-len(image) % 4096))
    assert ("clock_gettime" in made.hooked, made.blind) == (True, ())
    assert [name for name, _ in made.left_alone if name in planner.FUNCTIONS] == []
