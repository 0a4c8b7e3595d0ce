"""Search the code for the bytes of the instructions that matter, and decode only around those."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.arch.base import CALL, JUMP, Arch, Insn, syscall_names
from vdsoscope.arch.state import Value
from vdsoscope.calls import VSYSCALL_PAGE, VSYSCALLS
from vdsoscope.image.elf import ET_EXEC
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.libc import kind_of_syscall
from vdsoscope.programs.references import calls_into

_X86 = re.compile(rb"\x0f(?:[\x05\x31\x34]|\x01\xf9|\xc7[\xf0-\xff])")
_VSYSCALL_CONSTANT = re.compile(rb"\x60\xff(?<=\0[\0\x04\x08]..)", re.S)
_SYSCALL = b"\x0f\x05"
_X86_READS = ("rdtsc", "rdtscp", "rdrand", "rdseed", "rdpid")
_CALL_KERNEL_VSYSCALL = b"\x65\xff\x15\x10\0\0\0"  # call *%gs:0x10, glibc's way to __kernel_vsyscall
_ARM_READS = {0xE040: "cntvct", 0xE0C0: "cntvct", 0xE020: "cntpct", 0xE0A0: "cntpct", 0x2400: "rndr", 0x2420: "rndrrs"}
SYSCALL_FUNCTION = "syscall()"  # libc's
SYSCALL_POINTER = "a pointer to syscall()"
VSYSCALL_ADDRESSES = {VSYSCALL_PAGE + 1024 * n: name for n, name in enumerate(VSYSCALLS)}


class Site(NamedTuple):
    kind: str
    name: str | None
    address: int
    via: str
    in_libc: bool = False  # the site only calls libc, which does the rest


def _matches(decoder: Decoder, pattern: re.Pattern[bytes]) -> Iterator[int]:
    for span in decoder.program.code:
        for found in pattern.finditer(decoder.program.data, span.offset, span.offset + span.size):
            yield span.address + found.start() - span.offset


def _candidates(decoder: Decoder) -> list[int]:
    program = decoder.program
    if decoder.arch.abi == "aarch64":
        reads = (at - 2 for at in program.find(b"\x3b\xd5", program.code) if at % 4 == 2)
        wanted = [at for at in reads if int.from_bytes(program.elf.at(at, 2, "code"), "little") & ~31 in _ARM_READS]
        return sorted([*wanted, *program.find(b"\x01\0\0\xd4", program.code)])
    found = [*program.find(b"\xcd\x80", program.code), *_matches(decoder, _X86)]
    if decoder.arch.abi == "i386":
        found += program.find(_CALL_KERNEL_VSYSCALL, program.code)
    return sorted(found)


def _entries(arch: Arch, insn: Insn, value: Value) -> Iterator[Site]:
    via = insn.text if insn.entry and insn.mnemonic != "svc" else "svc" if insn.entry else "__kernel_vsyscall"
    names: list[str | None] = [*sorted(arch.syscalls_at(insn, value) or ())]
    for name in names or [None]:
        yield Site(kind_of_syscall(name), name, insn.pc, via)


def instruction_sites(decoder: Decoder) -> Iterator[Site]:
    for address in _candidates(decoder):
        is_syscall = decoder.program.bytes_at(address, 2) == _SYSCALL
        if is_syscall and (quick := decoder.constant_set_just_before(address, "ax")):
            yield from _entries(decoder.arch, *quick)
            continue
        if not (found := decoder.instruction_at(address)):
            continue
        insn, walk = found
        if insn.entry or insn.raw == _CALL_KERNEL_VSYSCALL:
            number = decoder.constant(insn, walk, functools.partial(decoder.arch.syscall_number, insn))
            yield from _entries(decoder.arch, insn, number)
        elif insn.mnemonic in _X86_READS:
            yield Site("instruction", insn.mnemonic, insn.pc, insn.mnemonic)
        elif insn.mnemonic == "mrs":
            yield Site("instruction", _ARM_READS[int.from_bytes(insn.raw[:2], "little") & ~31], insn.pc, insn.text)


def vsyscall_sites(decoder: Decoder) -> Iterator[Site]:
    """An entry's address that is called or loaded. One that is only compared with is not a use."""
    program = decoder.program
    if decoder.arch.abi != "x86_64":
        return
    direct = calls_into(program, range(VSYSCALL_PAGE, VSYSCALL_PAGE + 4096)) if program.elf.type == ET_EXEC else {}
    constants = [at - 2 for at in _matches(decoder, _VSYSCALL_CONSTANT)]
    for target, name in VSYSCALL_ADDRESSES.items():
        loads = [at for at in constants if program.bytes_at(at, 2) == (target & 0xFFFF).to_bytes(2, "little")]
        for address in sorted([*direct.get(target, ()), *loads]):
            if found := decoder.instruction_at(address, is_opcode=False):
                insn = found[0]
                is_it = insn.ops[-1:] in ([hex(target)], [hex(target - 2**64)])
                if is_it and (insn.flow in (CALL, JUMP) or insn.mnemonic in ("mov", "movabs", "push")):
                    yield Site("vsyscall", name, insn.pc, insn.text)


def wrapper_sites(decoder: Decoder, calls: list[int]) -> Iterator[Site]:
    """Calls of libc's syscall(). Those whose number is not a constant have no name."""
    names = syscall_names(decoder.arch.syscalls)
    for call in calls:
        numbers = decoder.argument(call)
        if numbers is None:
            yield Site("syscall", None, call, SYSCALL_FUNCTION)
        for name in filter(None, map(names.get, sorted(numbers or ()))):
            yield Site(kind_of_syscall(name), name, call, SYSCALL_FUNCTION)
