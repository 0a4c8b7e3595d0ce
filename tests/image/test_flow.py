"""Control flow, on images written for the purpose."""

import pytest

import vdsoscope
from fixtures.elf_writer import BUILD_ID, vdso_image
from tests.support import output_of, run


@pytest.fixture
def image(tmp_path):
    def write(abi, code, exports=None, **options):
        code = bytes.fromhex(code)
        (path := tmp_path / "image.so").write_bytes(vdso_image(abi, code, exports or {"f": (0, len(code))}, **options))
        return path

    return write


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("abi", "code", "expected"),
    [
        ("x86_64", "31c0 c3", ()),
        ("x86_64", "b8e4000000 0f05 c3", ("clock_gettime",)),
        ("x86_64", "b860000000 85ff 7405 b8c9000000 0f05 c3", ("gettimeofday", "time")),
        ("x86_64", "b8e5000000 e801000000 c3 0f05 c3", ("clock_getres",)),  # loaded here, used in a callee
        ("x86_64", "8b07 0f05 c3", None),  # the number comes from memory
        ("x86_64", "31c0 b060 0f05 c3", ("gettimeofday",)),  # xor eax, eax; mov al, 0x60
        ("x86_64", "31c0 66b8e400 0f05 c3", ("clock_gettime",)),  # mov ax
        ("x86_64", "31c0 b035 b401 0f05 c3", ("getcpu",)),  # mov al, then ah
        ("x86_64", "b8ff010000 0436 0f05 c3", ("getcpu",)),  # add al carries nothing into ah
        ("x86_64", "b860010000 30e4 0f05 c3", ("gettimeofday",)),  # xor ah, ah
        ("x86_64", "31c0 0c60 0f05 c3", ("gettimeofday",)),  # or al
        ("x86_64", "b1e4 0fb6c1 0f05 c3", ("clock_gettime",)),  # mov cl; movzx eax, cl
        ("x86_64", "41b060 410fbec0 0f05 c3", ("gettimeofday",)),  # mov r8b; movsx eax, r8b
        ("x86_64", "31c0 b060 85ff 7402 b0c9 0f05 c3", ("gettimeofday", "time")),
        ("x86_64", "b060 0f05 c3", None),  # the rest of eax is the caller's
        ("x86_64", "b060 0fb7c0 0f05 c3", None),  # so is ah
        ("x86_64", "31c0 8a07 0f05 c3", None),
        ("i386", "31c0 b04e cd80 c3", ("gettimeofday",)),
        ("x86_64", "ff27", None),  # an indirect jump
        ("x32", "b8e4000000 0f05 c3", ("clock_gettime",)),
        ("i386", "cd80 c3", ("*",)),
        ("i386", "b893010000 3e3e3ecd80 c3", ("clock_gettime64",)),
        ("i386", "58 b877000000 cd80 b801000000 cd80", ("sigreturn",)),  # what follows is another function
        ("aarch64", "280e80d2 010000d4 c0035fd6", ("clock_gettime",)),
        ("arm", "4e70a0e3 000050e3 1eff2f01 000000ef 1eff2fe1", ("gettimeofday",)),  # past a conditional return
        ("arm", "4e70a0e3 1470a003 000000ef 1eff2fe1", ("getpid", "gettimeofday")),
        ("ppc64le", "05009f42 f6000038 02000044 2000804e", ("clock_gettime",)),
        ("ppc64", "380000f7 4d820020 44000001 4e800020", ("clock_getres",)),  # scv
        ("s390x", "07f0 a7190104 0a00 b904004e 07f4", ("clock_gettime",)),  # returns through r4
        ("s390", "0a77 0a01", ("sigreturn",)),
        ("riscv64", "734010ce 93081007 73000000 8282", ("clock_gettime",)),  # after sspush
        ("mipsel", "02000010 a7100224 ffffffff 0c000000 0800e003 00000000", ("clock_gettime",)),  # in a delay slot
        ("mips64el", "02001104 00000000 0c000000 0800e003 00000000", ()),  # data that looks like a syscall
        ("mipsn32el", "ce170224 0c000000 0800e003 00000000", ("gettimeofday",)),
        ("loongarch64", "0bc48102 8c111700 00002b00 2000004c", ("clock_gettime",)),
    ],
)
def test_fallbacks(image, abi, code, expected):
    assert vdsoscope.symbols(file=image(abi, code)).symbols[0].fallbacks == expected


@pytest.mark.parametrize("base", [0, 0xFFFFFFFFFF700000])
def test_an_export_that_is_only_a_jump(image, base):
    path = image("x86_64", "e903000000 cccccc 0f31 8b05f0c7ffff b8e4000000 0f05 c3", {"f": (0, 5)}, base=base)
    listing = vdsoscope.disasm("f", file=path)
    assert [f.address - base for f in listing.functions] == [0x800, 0x808]
    assert [i.kind for i in listing.functions[1].instructions if i.kind] == [
        "counter-read",
        "vvar-access",
        "kernel-entry",
    ]
    assert listing.fallbacks == ("clock_gettime",)


@pytest.mark.parametrize("styles", [("sysv",), ("gnu",), ("sysv", "gnu")])
def test_hash_styles(image, styles):
    path = image("x86_64", "c3c3", {"a": (0, 1), "b": (1, 0), "": (1, 1)}, hash_styles=styles)
    info = vdsoscope.info(file=path)
    assert (info.hash_styles, info.build_id, info.kernel_version) == (styles, BUILD_ID.hex(), "6.1.2")
    assert [(s.name, s.version) for s in vdsoscope.symbols(file=path).symbols] == [
        ("a", "LINUX_2.6"),
        ("b", "LINUX_2.6"),
    ]


def test_thumb_code_with_a_literal_pool(image):
    # ldr r7 from the pool; it eq; bxeq lr; svc; bx lr; then a pool whose second word reads as svc.
    code = "024f 08bf 7047 00df 0148 7047 4e000000 00df0000"
    (function,) = vdsoscope.disasm(file=image("arm", code, {"f": (1, 20)})).functions
    assert [(i.text, i.note) for i in function.instructions if i.kind] == [
        ("svc #0", "enters the kernel: gettimeofday")
    ]
    assert "bxeq lr" in [i.text for i in function.instructions]


def test_decoding_goes_on_after_an_unknown_instruction(image):
    code = vdsoscope.disasm(file=image("s390x", "e74720003c3e b278f0a0 07fe")).functions[0].instructions
    assert [(len(i.bytes), i.text[:5], i.kind) for i in code[:2]] == [(6, ".byte", None), (4, "stcke", "counter-read")]


@pytest.mark.slow
def test_hostile_names_stay_text(image):
    path = image("x86_64", "c3", {'\x1b[2J"];evil[red]\\': (0, 1)})
    for command in ("symbols", "disasm"):
        assert '\\x1b[2J"];evil[red]' in run(command, "--file", path).stdout
    plain = output_of("dot", "-Tplain", input=run("disasm", "--dot", "--file", path).stdout)
    assert plain.count("\nnode ") - plain.count("\nnode legend") == 1
