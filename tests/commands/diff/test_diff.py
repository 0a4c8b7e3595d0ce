import io
from dataclasses import replace

import pytest

import vdsoscope
from fixtures.elf_writer import vdso_image
from tests.support import report, run, running, subject, x86_only
from vdsoscope.commands.diff.patches import Patch
from vdsoscope.render.diff import show_diff
from vdsoscope.render.screen import Screen
from vdsoscope.values import Address


def write(path, lead=0, number="e4", names=("f", "g"), base=0):
    """f reads the data page and calls a helper that makes a syscall; g returns."""
    distance = (-0x4000 + 0x80 - 0x806 - lead).to_bytes(4, "little", signed=True).hex()
    code = b"\xcc" * lead + bytes.fromhex(f"8b05{distance} e802000000 c3 c3 b8{number}000000 0f05 c3")
    path.write_bytes(vdso_image("x86_64", code, dict(zip(names, ((lead, 12), (lead + 12, 1)), strict=True)), base))
    return path


@pytest.mark.parametrize("moved", [{"lead": 48}, {"base": 0xFFFFFFFFFF700000}])
def test_a_shift_is_no_difference(tmp_path, moved):
    assert report("diff", write(tmp_path / "a"), write(tmp_path / "b", **moved))["identical"]


def test_exports_fallbacks_and_code(tmp_path):
    a, b = write(tmp_path / "a"), write(tmp_path / "b", 16, "e5", ("f", "h"))
    data = report("diff", a, b, status=1)
    assert (data["identical"], data["added"], data["removed"], data["changed"]) == (False, ["h"], ["g"], ["f"])
    assert data["changes"][0]["fallbacks"] == [["clock_gettime"], ["clock_getres"]]
    assert "\n- 80d  mov eax, 0xe4" in run("diff", a, b, status=1).stdout


def test_a_new_version_or_binding_is_a_difference(tmp_path):
    old = write(tmp_path / "old")
    (tmp_path / "version").write_bytes(old.read_bytes().replace(b"LINUX_2.6", b"LINUX_9.9"))
    # A symbol's type and binding, visibility and section: a global function becomes a weak one.
    (tmp_path / "binding").write_bytes(old.read_bytes().replace(b"\x12\0\1\0", b"\x22\0\1\0", 1))
    assert [c.version for c in vdsoscope.diff(old, tmp_path / "version").changes] == [("LINUX_2.6", "LINUX_9.9")] * 2
    assert [(c.name, c.binding) for c in vdsoscope.diff(old, tmp_path / "binding").changes] == [("f", (1, 2))]


def test_a_constant_beside_an_address_is_a_difference(tmp_path):
    for name in "12":
        (tmp_path / name).write_bytes(vdso_image("x86_64", bytes.fromhex(f"f60500c0ffff0{name} c3"), {"f": (0, 8)}))
    assert vdsoscope.diff(tmp_path / "1", tmp_path / "2").changed == ("f",)


@pytest.mark.slow
@x86_only
def test_a_patch_cannot_pass_for_an_alternative(tmp_path):
    image = bytearray(vdsoscope.dump().data)
    site = next(each for each in vdsoscope.disasm("clock_gettime").alternatives if each.size >= 4)
    image[site.address : site.address + site.size] = b"\x31\xc0\x31\xd2".ljust(site.size, b"\x90")
    (tmp_path / "faked").write_bytes(image)
    assert [patch.kind for patch in vdsoscope.diff("live", tmp_path / "faked").patches] == ["patch"]


def test_a_short_answer_has_every_patch_but_only_counts_alternatives():
    same = vdsoscope.diff("live", "live")
    patches = tuple(
        Patch(Address(n), 1, f"place_of_{kind}", kind, ("clc",), ("stc",), None, None)
        for n, kind in enumerate(("alternative", "patch"))
    )
    result = replace(same, identical=False, images=(replace(same.images[0], identical=False, patches=patches),))
    screen = Screen(text := io.StringIO())
    screen.is_short = True
    show_diff(screen, result)
    short = text.getvalue()
    assert "1 boot-time alternative and 1 other patch" in short and "Add -v" in short
    assert "place_of_patch: PATCHED" in short and "place_of_alternative" not in short
    assert "place_of_alternative" in vdsoscope.to_text(result)


@pytest.mark.mostly_slow
def test_an_unpatched_process(abi):
    with running(subject("idle.c", *["-m32"] * (abi == "i386"))) as child:
        assert vdsoscope.diff("live", f"pid:{child.pid}").identical


@pytest.mark.slow
@x86_only
@pytest.mark.parametrize("how", ["jump", "far", "symbol"])
def test_a_patched_process(how):
    with running(program := subject("patcher.c"), how) as child:
        target = int(child.stdout.readline(), 16)
        for sides in (("live", f"pid:{child.pid}"), (f"pid:{child.pid}", "live")):
            found = vdsoscope.diff(*sides)
            assert [(patch.kind, patch.target) for patch in found.patches] == [("patch", target)]
            assert any("clock_gettime" in name for name in found.changed)
        assert how == "jump" or program in run("diff", *sides, status=1).stdout


def test_bad_sides():
    assert "pid:1234" in run("diff", "live", "pid:me", status=2).stderr
