"""Finding an image's debug file, and what it tells."""

import os
import shutil
import subprocess
import sys

import pytest

import vdsoscope
from fixtures.debug_pair import TOOLS, build_pair
from tests.support import CORPUS, output_of, tool
from vdsoscope.image import debug_places
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.debug_file import MAX_SIZE, find_debug_file


def opened(path):
    return Vdso(path.read_bytes(), str(path))


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    for name in TOOLS:
        tool(name)
    return [build_pair(tmp_path_factory.mktemp("pair"), shift=shift) for shift in (8, 9)]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty machine."""
    monkeypatch.setattr(debug_places, "SYSTEM", f"{tmp_path}{debug_places.SYSTEM}")
    for name in ("_MODULES", "_DEBUG_MODULES"):
        monkeypatch.setattr(debug_places, name, [f"{tmp_path}{each}" for each in getattr(debug_places, name)])
    monkeypatch.setattr(debug_places, "_SOURCES", f"{tmp_path}{debug_places._SOURCES}")
    for name in ("PERF_BUILDID_DIR", "XDG_CACHE_HOME", "DEBUGINFOD_CACHE_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", f"{tmp_path}/home")
    (tmp_path / "work [1]").mkdir()
    monkeypatch.chdir(tmp_path / "work [1]")
    return tmp_path


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, path)


@pytest.mark.parametrize(
    "place",
    [
        "usr/lib/debug/lib/modules/6.1.0-9-amd64/vdso/vdso64.so",
        "usr/lib/debug/lib/modules/6.8.5-301.fc40.x86_64/vdso/vdso32.so.debug",
        "usr/lib/debug/usr/lib/modules/5.14.0-362.el9.x86_64/vdso/vdso64.so-5.14.0-362.el9.x86_64.debug",
        "usr/lib/debug/.build-id/{head}/{rest}.debug",
        "lib/modules/6.12.0/vdso/vdsox32.so",
        "usr/lib/modules/6.12.0/vdso/.build-id/{head}/{rest}.debug",
        "usr/lib/modules/6.12.0/build/arch/x86/entry/vdso/vdso64.so.dbg",
        "lib/modules/7.0.0/build/arch/x86/entry/vdso/vdso32/vdso32.so.dbg",
        "usr/src/linux-6.12/arch/arm/vdso/vdso.so.dbg",
        "work [1]/arch/arm64/kernel/vdso32/vdso.so.dbg",
        "work [1]/arch/riscv/kernel/compat_vdso/compat_vdso.so.dbg",
        "home/.debug/.build-id/{head}/{rest}/debug",
        "home/.cache/debuginfod_client/{head}{rest}/debuginfo",
    ],
)
def test_it_is_found_by_build_id_alone(place, pairs, root):
    (image, debug_file), (_, other) = pairs
    vdso = opened(image)
    path = root / place.format(head=vdso.build_id[:2], rest=vdso.build_id[2:])
    for wrong in (other, image, __file__):
        put(wrong, path)
        assert find_debug_file(vdso) is None
    put(debug_file, path)
    found = find_debug_file(vdso)
    assert os.path.samefile(found.path, path)
    assert sorted(found.functions.values()) == ["__vdso_clock_gettime", "fill_reading"]


def test_a_kernels_build_tree_is_searched(pairs, root):
    image, debug_file = pairs[0]
    path = put(debug_file, root / "tree/arch/x86/entry/vdso/vdso64.so.dbg")
    for kernel in ("tree/vmlinux", "tree/arch/x86/boot/bzImage"):
        assert os.path.samefile(find_debug_file(opened(put(image, root / kernel))).path, path)


def test_lines_are_preferred_and_a_fifo_is_passed_over(pairs, root):
    image, debug_file = pairs[0]
    names_only = put(debug_file, root / "lib/modules/1/vdso/vdso64.so")
    output_of("objcopy", "--strip-debug", names_only)
    os.mkfifo(names_only.with_name("vdso32.so"))
    found = find_debug_file(opened(image))
    assert (found.place(min(found.functions)), found.problem) == ((None, None), "it has no DWARF")
    whole = put(debug_file, root / "lib/modules/2/vdso/vdso64.so")
    assert find_debug_file(opened(image)).path == str(whole)


def test_an_unstripped_image_is_its_own_debug_file(pairs, root):
    assert "fill_reading" in find_debug_file(opened(pairs[0][1])).functions.values()


@pytest.mark.slow
def test_names_that_we_wrote_never_pass_for_true_ones(pairs, root):
    vdso = opened(pairs[0][0])
    ours = root / "ours.so"
    vdsoscope.dump(ours, file=pairs[0][0], symbols=True)
    put(ours, root / f"home/.debug/.build-id/{vdso.build_id[:2]}/{vdso.build_id[2:]}/vdso")
    assert find_debug_file(vdso) is find_debug_file(opened(ours)) is None
    with pytest.raises(vdsoscope.InputError, match="may be inferred"):
        find_debug_file(vdso, ours)


@pytest.mark.slow
def test_a_file_that_is_not_the_debug_file_is_bad_input(pairs, tmp_path):
    (image, debug_file), (_, other) = pairs
    (tmp_path / "cut").write_bytes(debug_file.read_bytes()[:-100])
    (tmp_path / "empty").touch()
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(MAX_SIZE + 1)
    os.mkfifo(tmp_path / "fifo")
    for path, reason in {
        other: f"build id is {opened(other).build_id}, and .* is {opened(image).build_id}",
        image: "it is stripped",
        __file__: "not an ELF file",
        tmp_path: "a folder",
        tmp_path / "empty": "not an ELF file",
        tmp_path / "cut": "cut off",
        tmp_path / "huge": "the limit is 32 MiB",
        tmp_path / "fifo": "not a regular file",
        tmp_path / "missing": "No such file",
    }.items():
        with pytest.raises(vdsoscope.InputError, match=f"{reason}.*debug package"):
            find_debug_file(opened(image), path)


def test_without_a_build_id_nothing_matches(pairs, tmp_path):
    image, debug_file = build_pair(tmp_path, "-Wl,--build-id=none")
    assert find_debug_file(opened(image)) is None
    with pytest.raises(vdsoscope.InputError, match="no build id"):
        find_debug_file(opened(image), debug_file)


def check_lines(image, path):
    pytest.importorskip("symbolic")
    debug_file = find_debug_file(opened(image), path)
    addresses = [start + offset for start, size in debug_file.sizes.items() for offset in range(size)]
    theirs = [line.split(" (")[0] for line in output_of("addr2line", "-e", path, *map(hex, addresses)).splitlines()]
    assert ["{}:{}".format(*debug_file.place(address)) for address in addresses] == list(map(os.path.normpath, theirs))
    assert (debug_file.place(0), debug_file.problem) == ((None, None), None)
    return debug_file


@pytest.mark.parametrize("form", [(), ("--only-keep-debug",), ("--compress-debug-sections",)])
def test_lines_agree_with_addr2line(form, pairs, tmp_path):
    output_of("objcopy", *form, pairs[0][1], tmp_path / "vdso.debug")
    check_lines(pairs[0][0], tmp_path / "vdso.debug")


def test_a_relative_path_stays_relative(pairs, tmp_path):
    pytest.importorskip("symbolic")
    image, path = build_pair(tmp_path, f"-fdebug-prefix-map={tmp_path}=.")
    debug_file = find_debug_file(opened(image), path)
    assert {debug_file.place(address)[0] for address in debug_file.functions} == {"lib/small_vdso.c"}


def test_a_damaged_debug_file_still_gives_names(pairs, tmp_path):
    image, path = pairs[0]
    data = bytearray(path.read_bytes())
    data[32:40] = (1 << 30).to_bytes(8, sys.byteorder)  # e_phoff
    (tmp_path / "vdso.debug").write_bytes(data)
    debug_file = find_debug_file(opened(image), tmp_path / "vdso.debug")
    assert debug_file.place(min(debug_file.functions)) == (None, None)
    assert "program headers" in debug_file.problem


def test_a_distributions_pair():
    if not CORPUS or not (image := CORPUS[0].parent / "debug/x86_64.so").exists():
        pytest.skip("needs a corpus with a debug file (VDSOSCOPE_CORPUS)")
    debug_file = check_lines(image, image.with_suffix(".debug"))
    assert (debug_file.functions[0x7A0], debug_file.sizes[0x7A0]) == ("vread_hvclock", 73)


def test_names_alone_load_no_dwarf_reader(pairs):
    script = """
import sys
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.debug_file import find_debug_file
assert find_debug_file(Vdso(open(sys.argv[1], "rb").read(), ""), sys.argv[2]).functions
assert "vdsoscope.programs" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *pairs[0]], check=True)
