"""The short listing on a terminal: it follows the path that a real call takes, and accounts for all the rest."""

import re

import pytest

import vdsoscope
from fixtures.elf_writer import vdso_image
from tests.support import CORPUS, need, output_of, run, terminal_lines, x86_only
from vdsoscope.listing.meaning.topics import SidePath, Topic

ANALYSED = [path for path in CORPUS if path.name.startswith(("x86_64", "i386", "x32", "aarch64"))]
each_image = pytest.mark.parametrize("path", [None, *ANALYSED], ids=lambda path: path.stem if path else "live")
LISTED = re.compile(r" +[0-9a-f]{3,}  (?:\.\.\. (\d+) instructions )?")
# A fine read for the usual clocks, and a shorter copy of it for the auxiliary ones.
WITH_AUXILIARY_CLOCKS = """
.intel_syntax noprefix
.macro read_clock page
0:  mov r8d, [rip + start - \\page]
    test r8b, 1
    jne 0b
    rdtsc
    sub rax, [rip + start - \\page + 8]
    mov ecx, [rip + start - \\page + 32]
    imul rax, rcx
    mov ecx, [rip + start - \\page + 36]
    shr rax, cl
    mov r9d, [rip + start - \\page]
    cmp r9d, r8d
    jne 0b
    mov [rsi + 8], rax
.endm
start:
    mov eax, 1
    mov ecx, edi
    shl eax, cl
    test eax, 0xff0000
    jne auxiliary
    read_clock 0x4000
    xor eax, eax
    ret
auxiliary:
    read_clock 0x2000
    ret
"""
# As in Linux 6.1 for x86-64: a helper reads the counter, and its way of failing is shorter than the read.
WITH_COUNTER_HELPER = """
.intel_syntax noprefix
start:
    mov r8d, [rip + start - 0x4000]
    test r8b, 1
    jne start
    mov ecx, [rip + start - 0x4000 + 4]
    call read_cycles
    test rax, rax
    js fallback
    sub rax, [rip + start - 0x4000 + 8]
    mov ecx, [rip + start - 0x4000 + 32]
    imul rax, rcx
    mov ecx, [rip + start - 0x4000 + 36]
    shr rax, cl
    mov r9d, [rip + start - 0x4000]
    cmp r9d, r8d
    jne start
    mov [rsi + 8], rax
    xor eax, eax
    ret
fallback:
    mov eax, 228
    syscall
    ret
read_cycles:
    cmp ecx, 1
    jne no_counter
    rdtsc
    nop
    nop
    nop
    shl rdx, 32
    or rax, rdx
    ret
no_counter:
    mov rax, -1
    ret
"""


def listing_of(source, folder):
    (folder / "code.s").write_text(source)
    output_of("as", "code.s", "-o", "code.o", cwd=folder)
    output_of("objcopy", "-O", "binary", "-j", ".text", "code.o", "code", cwd=folder)
    code = (folder / "code").read_bytes()
    (folder / "vdso.so").write_bytes(vdso_image("x86_64", code, {"__vdso_clock_gettime": (0, len(code))}))
    return vdsoscope.disasm("clock_gettime", file=folder / "vdso.so")


def code_of(listing):
    return {int(insn.address): insn for function in listing.functions for insn in function.instructions if insn.reached}


def short_listing(function, path):
    return terminal_lines("disasm", function, *(("--file", path) if path else ()))


def unwrapped(lines):
    return " ".join(" ".join(lines).split())


def instructions_in(lines):
    return sum(int(found[1] or 1) for found in map(LISTED.match, lines) if found)


@pytest.mark.parametrize("function", ["clock_gettime", "gettimeofday"])
def test_a_real_call_takes_the_common_path(abi, function):
    need("fast-clock")
    result = vdsoscope.disasm(function, run=True, abi=abi)
    code, ran = code_of(result), [step.address for step in result.path]
    paravirtual = result.call.arithmetic.paravirtual and SidePath.PARAVIRTUAL.value
    assert {code[address].side_path for address in ran} <= {None, SidePath.CARRY.value, paravirtual}
    if not any(code[address].side_path for address in ran):
        assert ran == list(result.common_path)


@pytest.mark.parametrize("function", ["clock_gettime", "gettimeofday"])
@each_image
def test_the_common_path_reads_the_counter_once(path, function):
    listing = vdsoscope.disasm(function, file=path)
    code = code_of(listing)
    assert [code[address].kind for address in listing.common_path].count("counter-read") == 1


@each_image
def test_each_instruction_is_listed_or_counted_in_a_fold(path):
    lines = short_listing("clock_gettime", path)
    listing = vdsoscope.disasm("clock_gettime", file=path)
    folds = dict(re.findall(r"^  (\w.*?)  +(\d+) instructions?$", "\n".join(lines), re.M))
    no_ops = [insn for insn in code_of(listing).values() if insn.padding and not insn.side_path]
    assert instructions_in(lines) + sum(map(int, folds.values())) + len(no_ops) == len(code_of(listing))
    assert {SidePath.NAMESPACE.value, SidePath.COARSE.value} <= folds.keys()
    assert (SidePath.PARAVIRTUAL.value in folds) == (listing.abi != "aarch64")
    assert {f"# {Topic[name].value}" for name in ("BEGIN", "COUNTER", "SCALE", "RETRY", "FALLBACK")} <= set(lines)
    assert listing.abi == "i386" or len(lines) <= 130


@each_image
def test_a_test_of_the_clock_mode_does_not_lead_to_time_namespaces(path):
    """A namespace is found by its odd seq. Its copy of the read may share a helper with the usual one."""
    listing = vdsoscope.disasm("clock_gettime", file=path)
    code = code_of(listing)
    checks = [code[address] for address in listing.common_path if code[address].block == Topic.MODE.value]
    leads_to = {code[address].side_path for insn in checks for address in insn.successors}
    assert leads_to - {None} == (set() if listing.abi == "aarch64" else {SidePath.PARAVIRTUAL.value})


@each_image
def test_a_branch_to_folded_code_says_where_that_leads(path):
    text = unwrapped(short_listing("clock_gettime", path))
    assert (f"{SidePath.PARAVIRTUAL.value} or the fallback" in text) == ("rdtsc" in text)
    assert f"{SidePath.CARRY.value} or the fallback" not in text
    assert f"{SidePath.WAIT.value} or {SidePath.NAMESPACE.value}" in text
    assert f"taken: {SidePath.OTHER.value}" not in text
    assert "taken: the time zone" in unwrapped(short_listing("gettimeofday", path))


@each_image
def test_listed_code_leads_to_each_listed_jump(path):
    code = code_of(vdsoscope.disasm("clock_gettime", file=path)).values()
    arrivals = {address for insn in code if not insn.side_path for address in insn.successors}
    assert not [
        insn for insn in code if insn.text.startswith("jmp") and not insn.side_path and insn.address not in arrivals
    ]


@each_image
def test_boot_patches_of_the_listed_code_are_shown(path):
    exported = {
        symbol.name.removeprefix("__vdso_").removeprefix("__kernel_") for symbol in vdsoscope.symbols(file=path).symbols
    }
    for function in exported & {"clock_gettime", "getrandom"}:
        listing = vdsoscope.disasm(function, file=path)
        listed = {address for address, insn in code_of(listing).items() if not insn.side_path}
        sites = listed & {each.address for each in listing.alternatives}
        assert sum("; at boot" in line for line in short_listing(function, path)) == len(sites)


def test_verbose_and_a_pipe_have_every_instruction():
    whole = run("disasm", "clock_gettime").stdout.splitlines()
    assert instructions_in(whole) >= len(code_of(vdsoscope.disasm("clock_gettime")))
    for lines in (whole, terminal_lines("disasm", "clock_gettime", "-v")):
        assert sum(bool(LISTED.match(line)) for line in lines) == instructions_in(whole)


def test_an_address_in_a_side_path_is_shown():
    address = next(at for at, insn in code_of(vdsoscope.disasm("clock_gettime")).items() if insn.side_path)
    assert any(re.match(rf"> +{address:x} ", line) for line in terminal_lines("disasm", hex(address)))


@x86_only
def test_auxiliary_clocks_are_a_side_path_even_if_their_code_is_shorter(tmp_path):
    listing = listing_of(WITH_AUXILIARY_CLOCKS, tmp_path)
    assert [insn.side_path for insn in code_of(listing).values()] == [None] * 20 + [SidePath.AUXILIARY.value] * 14
    assert list(listing.common_path) == list(code_of(listing))[:20]
    assert "  data pages        [vvar] pages -2, -4" in short_listing("clock_gettime", tmp_path / "vdso.so")


@x86_only
def test_the_common_path_reads_the_counter_even_if_failing_is_shorter(tmp_path):
    listing = listing_of(WITH_COUNTER_HELPER, tmp_path)
    code = code_of(listing)
    assert [code[address].text for address in listing.common_path].count("rdtsc") == 1
    assert [insn.text for insn in code.values() if insn.side_path] == ["mov rax, 0xffffffffffffffff", "ret"]


@x86_only
def test_the_listing_of_a_helper_names_the_fallback_and_has_no_no_ops(tmp_path):
    listing_of(WITH_COUNTER_HELPER, tmp_path)
    lines = short_listing("clock_gettime", tmp_path / "vdso.so")
    assert re.search(r"mode 1 is the TSC \w+ jne \S+ ; if taken: [\w ]+ or the fallback", unwrapped(lines))
    assert "shl rdx" in lines[next(n for n, line in enumerate(lines) if "rdtsc" in line) + 1]
    assert "  data pages        [vvar] page -4" in lines
    assert [lines[n - 1] for n, line in enumerate(lines) if line == "__vdso_clock_gettime:"] == ["", ""]


def test_a_stepped_call_is_short_and_keeps_the_comments():
    need("fast-clock")
    lines = terminal_lines("disasm", "clock_gettime:MONOTONIC")
    text = unwrapped(lines)
    assert len(lines) <= 90
    assert instructions_in(lines) == int(re.search(r"Ran (\d+) instructions", text)[1])
    assert "if odd, the kernel is writing" in text
    assert not [line for line in lines if re.match(r" +\w+  (test|tst|cmp) .*  (0x)?\d+\b", line)]


def test_the_scaling_is_put_in_nanoseconds():
    need("fast-clock")
    text = run("disasm", "clock_gettime:MONOTONIC").stdout
    fraction, mult, shift = map(int, re.search(r"\(\((\d+) \+ \d+ \* (\d+)\) >> (\d+)\)", text).groups())
    assert float(re.search(r"2\^shift = ([\d.]+) ns", text)[1]) == pytest.approx(mult / 2**shift, rel=1e-5)
    assert f"by {shift} bits; unshifted, it is {fraction >> shift} ns" in text
