"""Syscalls in code that no table lists, as Bun's is, are read quickly and rightly."""

import pytest

from tests.support import output_of, x86_only
from vdsoscope.arch.x86 import X86
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.program import Program
from vdsoscope.programs.sites import instruction_sites

pytestmark = x86_only
FILLER = "mov %rbx, %rsi\n" * 60


def syscalls_in(folder, code):
    output_of("as", "-o", folder / "code.o", input=f".globl _start\n_start: ret\n.fill 5000, 1, 0xcc\n{code}\nret\n")
    output_of("ld", "-s", "-o", folder / "code", folder / "code.o")
    return [site.name for site in instruction_sites(Decoder(Program((folder / "code").read_bytes())))]


def test_only_a_few_instructions_are_decoded_for_each(tmp_path, monkeypatch):
    decoded, decode = [], X86.decode
    monkeypatch.setattr(X86, "decode", lambda *arguments: decoded.append(arguments) or decode(*arguments))
    pair = f"{FILLER}mov $39, %eax\nsyscall\n{FILLER}push $102\npop %rax\nsyscall\nmov $0x310f, %ecx\n"
    assert syscalls_in(tmp_path, pair * 10) == ["getpid", "getuid"] * 10
    assert len(decoded) < 100


@pytest.mark.parametrize("jump", ["jne", "{disp32} jne"])
def test_a_number_that_comes_by_a_jump_is_not_lost(tmp_path, jump):
    code = f"{FILLER}mov $425, %eax\ntest %edi, %edi\n{jump} 1f\nmov $39, %eax\n1: syscall"
    assert syscalls_in(tmp_path, code) == ["getpid", "io_uring_setup"]


@pytest.mark.parametrize("between", ["add %ecx, %eax", "call *%rbx", "xchg %eax, %ecx", "mul %ecx"])
def test_a_number_that_is_changed_is_not_taken(tmp_path, between):
    assert syscalls_in(tmp_path, f"{FILLER}mov $39, %eax\n{between}\nsyscall") == [None]
