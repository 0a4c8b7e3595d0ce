"""Every image of two kernels, and the instruction that is blamed."""

import pytest

import vdsoscope
from fixtures.containers import kernels
from fixtures.elf_writer import BUILD_ID, vdso_image
from tests.support import on_terminal, run

NAMES = ("__vdso_time", "time")


def image(abi, code, names=NAMES, lead=0):
    code = bytes.fromhex(code)
    return vdso_image(abi, bytes(lead) + code, dict.fromkeys(names, (lead, len(code))))


@pytest.fixture
def saved(tmp_path):
    def save(*contents):
        for n, content in enumerate(contents):
            (tmp_path / str(n)).write_bytes(kernels(content, bytes)["Image"] if isinstance(content, list) else content)
        return [tmp_path / str(n) for n in range(len(contents))]

    return save


NATIVE, COMPAT, OTHER = image("x86_64", "c3"), image("i386", "31c0 c3"), image("i386", "31d2 31c9 c3")


def test_kernels_that_differ_only_in_the_32_bit_image(saved):
    paths = saved([COMPAT, NATIVE], [NATIVE, OTHER])
    found = vdsoscope.diff(*paths)
    assert (found.identical, found.changed, found.a.abi) == (False, NAMES, "x86_64")
    assert [(each.a.abi, each.identical) for each in found.images] == [("x86_64", True), ("i386", False)]
    assert run("diff", *paths, status=1).stdout.count("  changed  time  1 line removed, 2 added") == 1
    assert vdsoscope.diff(*paths, abi="x86_64").identical


def test_an_image_that_one_kernel_lacks(saved):
    found = vdsoscope.diff(*saved([NATIVE], [NATIVE, COMPAT]))
    assert (found.identical, found.added, found.images[1].a) == (False, NAMES, None)
    found = vdsoscope.diff(*saved([COMPAT, OTHER], [OTHER]))
    assert [(each.a.index, each.identical) for each in found.images] == [(1, True), (0, False)]
    assert vdsoscope.diff(*saved([COMPAT, OTHER], [OTHER, COMPAT])).identical


def test_a_kernel_against_a_dump(saved):
    assert "Not compared: x86_64 (image 0)" in run("diff", *saved([NATIVE, COMPAT], COMPAT)).stdout


@pytest.mark.parametrize(
    ("abi", "old", "new", "blamed"),
    [
        ("s390x", "ebeff0700024 ebeff0700004 07fe", "ebeff0780024 ebeff0700004 07fe", "stmg %r14, %r15, 0x78(%r15)"),
        ("aarch64", "03c0fe10 670040b9 c0035fd6", "03c4fe10 670040b9 c0035fd6", "adr x3, #0x"),  # not the load
        ("x86_64", "7401 f8 f9 c3", "7402 f8 f9 c3", "je 0x804"),
        ("x86_64", "7401 f8 f9 c3", "7402 f8 f5 f9 c3", "cmc"),  # not the branch over it
    ],
)
def test_the_changed_instruction_is_blamed(saved, abi, old, new, blamed):
    hunks = vdsoscope.diff(*saved(image(abi, old), image(abi, new))).changes[0].hunks
    (text,) = (line.text for hunk in hunks for line in hunk.lines if line.sign == "+")
    assert text.startswith(blamed)


@pytest.mark.parametrize(
    ("abi", "old", "new"),
    [
        ("riscv64", "17c7ffff 13070780 1043 8280", "17b7ffff 1307077f 1043 8280"),  # auipc; addi; lw
        ("i386", "e800000000 5b bffbd7ffff 8b441f08 c3", "e800000000 5b bfebd7ffff 8b441f08 c3"),  # through edi
    ],
)
def test_a_distance_that_moved_is_not(saved, abi, old, new):
    assert vdsoscope.diff(*saved(image(abi, old), image(abi, new, lead=16))).identical


def test_code_that_cannot_be_read_is_compared_by_bytes(saved):
    found = vdsoscope.diff(*saved(image("ppc32", "38600000"), image("ppc32", "38600001")))
    assert found.changed == NAMES and "bytes were compared" in found.images[0].limits


@pytest.mark.slow
def test_cuts_are_told(saved):
    paths = saved(*(image("x86_64", f"{first} f8f8f8f8f8" * 260 + "c3") for first in ("f9", "f5")))
    assert "and 4 more; --full shows all" in run("diff", *paths, status=1).stdout
    assert len(vdsoscope.diff(*paths, full=True).patches) == 260


@pytest.mark.slow
def test_a_terminal_gets_long_code_only_when_asked(saved):
    paths = saved(NATIVE, image("x86_64", "f8" * 50 + "c3"))
    short = on_terminal("diff", *paths)
    assert "50 added" in short and "Add -v to see the changed code (54 lines)" in short and "clc" not in short
    assert run("diff", *paths, status=1).stdout.count("clc") == 50
    assert [on_terminal("diff", *paths, option).count("clc") for option in ("-v", "--full")] == [50, 50]
    assert on_terminal("diff", *saved(NATIVE, image("x86_64", "f8 c3"))).count("clc") == 1


def test_one_read_that_moves_to_another_page_is_blamed_but_not_all_of_them(saved):
    def reads(*pages):
        distances = (-4096 * page - 6 * (number + 1) for number, page in enumerate(pages))
        code = "".join("8b05" + each.to_bytes(4, "little", signed=True).hex() for each in distances)
        return image("x86_64", code + "c3").replace(BUILD_ID, bytes([sum(pages)]) * len(BUILD_ID))

    assert vdsoscope.diff(*saved(reads(4, 4, 4), reads(6, 6, 6))).identical
    (change, _) = vdsoscope.diff(*saved(reads(4, 4, 4), reads(4, 3, 4))).changes
    assert [line.sign for hunk in change.hunks for line in hunk.lines] == [" ", "-", "+", " ", " "]
