"""What a line says of itself is held against the image."""

import pytest

import vdsoscope
from fixtures.elf_writer import BUILD_ID, vdso_image
from tests.commands.where.test_addresses import CODE, IMAGE, MAPS
from tests.support import need_export, run, x86_only

OURS, OTHER = BUILD_ID.hex(), "ab" * 20
BREAKPAD_ID = (BUILD_ID[3::-1] + BUILD_ID[5:3:-1] + BUILD_ID[7:5:-1] + BUILD_ID[8:16]).hex().upper() + "0"
MODULE = "0x7ffff7fc9000 - 0x7ffff7fcafff  linux-gate.so  ???  (WARNING: No symbols, linux-gate.so, {})"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "vdso.so").write_bytes(IMAGE)
    return lambda log=None, **asked: vdsoscope.where(log=log, file=tmp_path / "vdso.so", **asked)


@pytest.mark.parametrize(
    "log",
    [
        " 0  linux-gate.so + 0x804",
        " 0  linux-gate.so!__vdso_time + 0x4",
        f" 0  linux-gate.so + 0x804\n{MODULE.format(BREAKPAD_ID)}",
        f"    rip = 0x00007ffff7fc9804\n{MODULE.format(BREAKPAD_ID)}",
        "0|0|linux-gate.so||||0x804",
        "0|0|linux-gate.so|__vdso_time|||0x4",
        "linux-gate.so@0x804",
        "F DEBUG   :   #00 pc 0000000000000804  [vdso] (__vdso_time+4)",
        "  #00 pc 0000000000000804  [vdso:00007ffff7fc9000]",
        "  native: #00 pc 00000804  [vdso] (__vdso_time+4)",
        f"    #0 0x7ffff7fc9804  (linux-vdso.so.1+0x804) (BuildId: {OURS})",
        "    #0 0x7ffff7fc9804 in __vdso_time ([vdso]+0x804)",
        "frame #0: 0x00007ffff7fc9804 [vdso]`time + 4",
        "7ffff7fc9804 __vdso_time+0x4 (/tmp/perf-vdso.so-Ab12Cd)",
        "0x7ffff7fc9804 in ?? ()\n0x7ffff7fc9120 - 0x7ffff7fc9164 is .hash in system-supplied DSO at 0x7ffff7fc9000",
        f"#0  0x00007ffff7fc9804\n0x7ffff7fc9000+0x2000 {OURS}@0x7ffff7fc9540 . - linux-vdso.so.1",
        "RIP=0x00007ffff7fc9804: __vdso_time+0x4 in linux-vdso.so.1 at 0x00007ffff7fc9000",
        "[ 1.5]  __kernel_write+0x4a/0x110\n804 [unknown] ([vdso])",
    ],
)
def test_each_reporters_form(read, log):
    result = read(log)
    assert ([(place.address, place.remark) for place in result.places], result.mismatched) == ([(0x804, None)], 0)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("f7f10804 __vdso_time+0x4 ([vdso32])", "32-bit"),
        ("f7f10804 [unknown] ([vdso])", "32-bit"),
        ("804 [unknown] ([vdsox32])", "x32"),
        ("#00 pc 00000804  [vdso] (__kernel_vsyscall+4)", "32-bit"),
        (" 0  linux-gate.so + 0x804\n0xf779f000 - 0xf779ffff  linux-gate.so  ???", "32-bit"),
        ("#0  0xf779f804 in ?? ()\nf779f000-f77a1000 r-xp 00000000 00:00 0  [vdso]", "32-bit"),
        ("#3 0x0000ffffac676804 (linux-vdso.so.1+0x804)", "no x86-64 process"),
        ("#00 pc 0000000000000804  [vdso] (__kernel_time+4)", "does not export"),
        ("7ffff7fc9804 __vdso_clock_gettime+0x4 ([vdso])", "does not export"),
        ("7ffff7fc9809 __vdso_time+0x4 ([vdso])", "its offset is 0x804"),
        ("=> 0x7ffff7fc9809 <__vdso_time+4>:\tpop %rbp", "its offset is 0x804"),
        ("# C  [linux-vdso.so.1+0x809]  __vdso_time+0x4", "it is at 0x804"),
        ("#0 0x7ffff7fc9804 in __vdso_getcpu (linux-vdso.so.1+0x804)", "starts at 0x80b"),
        (f"#0  0x00007ffff7fc9804 in __vdso_getcpu ()\n{MAPS}", "starts at 0x80b"),
        ("linux-gate.so!__vdso_time + 0x10", "past the end of that function"),
        (f"#0 0x7ffff7fc9804  (linux-vdso.so.1+0x804) (BuildId: {OTHER})", "build id"),
        (f"Module linux-vdso.so.1 with build-id {OTHER}\n#0  0x7ffff7fc9804 n/a (linux-vdso.so.1 + 0x804)", "build id"),
        (f" 0  linux-gate.so + 0x804\n{MODULE.format('AB' * 16 + '0')}", "build id"),
        ("804 [unknown] ([vdso])\n809 __vdso_time+0x4 ([vdso])", "elsewhere in the text"),
    ],
)
def test_a_line_of_another_vdso_is_not_placed(read, log, said):
    result = read(log)
    assert (result.places, said in result.mismatch) == ((), True)
    assert said in " ".join(vdsoscope.to_text(result).split())
    with pytest.raises(vdsoscope.InputError, match=said):
        read(addresses=log.splitlines())


def test_a_32_bit_program_casts_no_doubt_on_the_others(read):
    result = read("804 [unknown] ([vdso])\nf7f10809 __vdso_time+0x4 ([vdso32])")
    assert ([place.address for place in result.places], result.mismatched) == ([0x804], 1)


def test_a_64_bit_line_is_not_placed_in_a_32_bit_image(tmp_path):
    (tmp_path / "narrow.so").write_bytes(vdso_image("i386", CODE, {"__vdso_time": (0, 11)}))
    assert "64-bit" in vdsoscope.where(log="7ffff7fc9804 [unknown] ([vdso])", file=tmp_path / "narrow.so").mismatch


@x86_only
def test_the_32_bit_image_is_picked_unless_another_was_asked_for():
    need_export("time", "i386")
    (entry,) = vdsoscope.where("time", abi="i386").places
    line = f"{0xF7F00000 + entry.address:x} __vdso_time+0x0 ([vdso32])"
    result = vdsoscope.where(log=line)
    assert (result.abi, result.places) == ("i386", (entry,))
    assert vdsoscope.where(log=line, abi="x86_64").mismatched == 1
    assert "1 address in the i386 vDSO" in run("where", input=line).stdout


@pytest.mark.parametrize(
    ("line", "function", "said"),
    [
        ("#0  0xffffffffff600000 in ?? ()", "gettimeofday", "vsyscall=none"),
        ("a[1]: segfault at ffffffffff600400 ip ffffffffff600400 sp 00007ffda2d4fbf8 error 15", "time", "refused"),
        ("a[1] vsyscall attempted with vsyscall=none ip:ffffffffff600800 cs:33 sp:7ffd469c5aa8", "getcpu", "refused"),
        ("a[1]: segfault at ffffffffff600008 ip 0000000000401000 sp 00007ffda2d4fbf8 error 5", None, "emulate"),
        ("ffffffffff600400 [unknown] ([vsyscall])", "time", "vsyscall page"),
        ("   400 [unknown] ([vsyscall])", "time", "vsyscall page"),
        ("[vsyscall]+0x400", "time", "vsyscall page"),
        ("0xffffffffff600404", None, "No function starts"),
    ],
)
def test_the_vsyscall_page_needs_no_base(read, line, function, said):
    result = read(f"{line}\nffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]")
    (place,) = result.places
    assert (place.region, place.function, said in place.remark) == ("vsyscall", function, True)
    assert "1 address in the vsyscall page" in vdsoscope.to_text(result)


@pytest.mark.parametrize(
    ("lines", "placed"),
    [
        ("#0  0x00007ffff7fc9804 in time ()", 1),
        ("=> 0x7ffff7fc9804 <time+4>:\tpop %rbp", 1),
        ("#0  0x00007ffff7fc9804 in do_hres ()\n#1  0x00007ffff7e00804 in getcpu ()", 1),
        ("#0  0x00007ffff7fc9804 in getcpu ()", 0),
        ("=> 0x7ffff7fc9804 <time+5>:\tpop %rbp", 0),
        ("rip  0x7ffff7fc9804  0x7ffff7fc9804 <time+5>", 0),
        ("#0  0x00007ffff7fc9804 in ?? ()\n#1  0x00007ffff7fc9805 in getcpu ()", 0),
    ],
)
def test_gdbs_plain_names_are_evidence(tmp_path, lines, placed):
    (tmp_path / "vdso.so").write_bytes(vdso_image("x86_64", CODE, {"time": (0, 11), "getcpu": (11, 1)}))
    result = vdsoscope.where(log=f"{lines}\n{MAPS}", file=tmp_path / "vdso.so")
    assert (len(result.places), result.mismatch is None) == (placed, bool(placed))


@pytest.mark.parametrize(
    ("header", "ours", "other"),
    [
        ("F DEBUG   : ABI: '{}'", "x86_64", "arm64"),
        ("ABI: '{}'", "x86_64", "x86"),
        ("# Java VM: OpenJDK 64-Bit Server VM (17.0.9+9, mixed mode, g1 gc, linux-{})", "amd64", "aarch64"),
        ("vm_info: OpenJDK 64-Bit Server VM (17.0.9+9) for linux-{} JRE (17.0.9+9)", "amd64", "ppc64le"),
        ("CPU: {}", "amd64", "arm64"),
        ("CPU|{}||8", "amd64", "arm"),
    ],
)
def test_the_architecture_that_a_log_names(read, header, ours, other):
    rest = "\nlinux-gate.so + 0x804\nClass path: netty-linux-aarch64.jar\nCPU: total 8"
    assert len(read(header.format(ours) + rest).places) == 1
    result = read(header.format(other) + rest)
    assert (result.places, other in result.mismatch) == ((), True)


def test_one_line_is_no_example(read):
    assert "For example" not in vdsoscope.to_text(read("804 [unknown] ([vdsox32])"))
