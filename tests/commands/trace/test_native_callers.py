"""Inlined frames, separate debug information, and Go's tables."""

import os
import shutil
from pathlib import Path

import pytest

from fixtures.subjects import PROGRAMS
from tests.support import ROOT, counted, logged, need_i386, output_of, report, run, subject, tool
from vdsoscope.programs.debug_files import DebugFiles, Dwarf, Home, build_id_of
from vdsoscope.programs.lines import NO_LIBRARY, Lines
from vdsoscope.programs.program import Program

SKIPPED = {("parse", 17, 1), ("reply", 21, 2)}
NEW_GO = ROOT / ".cache/conda/go/bin/go"


def callers(*arguments, **options):
    rows = counted("--by", "caller", *arguments, **options)["calls"]
    return {(row["caller"]["symbol"], row["caller"]["line"], row["count"]) for row in rows}


def prepared(folder, script, *flags):
    shutil.copy(subject("inlined.c", *flags), folder / "app")
    output_of("sh", "-ec", script, cwd=folder)
    return folder / "app"


@pytest.mark.slow
def test_each_function_has_its_own_line():
    program = subject("inlined.c")
    assert callers(program) == {("now_ns", 8, 1), ("now_ns", 8, 2)}
    for call in logged("-k", program)[1]:
        inner, outer = call["stack"][1:3]
        assert (inner["symbol"], inner["inlined"], outer["inlined"]) == ("now_ns", True, False)
        theirs = output_of("addr2line", "-ifC", "-e", program, inner["address"]).split()
        assert theirs[1:4] == [f"{inner['file']}:8", outer["symbol"], f"{outer['file']}:{outer['line']}"]


@pytest.mark.slow
def test_a_site_is_passed_only_if_all_of_its_frames_are_skipped():
    assert callers("--skip", "now_ns", subject("inlined.c")) == {("parse", 17, 1), ("now_us", 13, 2)}


SPLIT = "objcopy --only-keep-debug app app.dbg; strip app; objcopy --add-gnu-debuglink=app.dbg app"
FORMS = {
    "no-pie": (":", "-no-pie"),
    "zstd": ("objcopy --compress-debug-sections=zstd app",),
    "zdebug": ("objcopy --compress-debug-sections=zlib-gnu app",),
    "crc": (f"{SPLIT}; mkdir .debug; mv app.dbg .debug; mkfifo app.dbg", "-Wl,--build-id=none"),
    "dwz": (f"cp app copy; dwz -m common app copy; {SPLIT}",),
    "dwz-4": ("cp app copy; dwz -m common app copy", "-gdwarf-4"),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_debug_information(form, tmp_path):
    tool("dwz" if "dwz" in form else "objcopy")
    assert callers("--skip", "now_*", program := prepared(tmp_path, *FORMS[form])) == SKIPPED
    assert "dwz" not in form or callers(program) == {("now_ns", 8, 1), ("now_ns", 8, 2)}


@pytest.mark.slow
def test_symbols_that_are_packed_into_the_program(tmp_path):
    tool("xz")
    script = (
        "objcopy --only-keep-debug app m; strip -g m; xz m; strip app; objcopy --add-section .gnu_debugdata=m.xz app"
    )
    assert callers(prepared(tmp_path, script)) == {("parse", None, 1), ("now_us", None, 2)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flag", "note"),
    [
        (f"{SPLIT}; echo >>app.dbg", "-Wl,--build-id=none", "another build"),
        (f"{SPLIT}; cp /bin/sh app.dbg; objcopy --add-section .debug_info=app app.dbg", "-g", "another build"),
        ("cp app copy; dwz -m common app copy; rm common", "-g", "was not found"),
        (":", "-gsplit-dwarf", ".dwo"),
    ],
)
def test_what_cannot_be_used_is_said(script, flag, note, tmp_path):
    tool("dwz")
    text = " ".join(run("trace", "--by", "caller", prepared(tmp_path, script, flag)).stderr.split())
    assert note in text
    assert "now_ns" not in text


@pytest.mark.parametrize(
    "place",
    [
        "usr/lib/debug/.build-id/{0}/{1}.debug",
        "usr/lib/debug/opt/app.dbg",
        "home/.debug/.build-id/{0}/{1}/elf",
        "home/.cache/debuginfod_client/{0}{1}/debuginfo",
    ],
)
def test_a_link_is_followed_within_the_root(place, tmp_path):
    program = Program(prepared(tmp_path, SPLIT).read_bytes())
    digits = build_id_of(program.elf).hex()
    (link := tmp_path / place.format(digits[:2], digits[2:])).parent.mkdir(parents=True)
    homes = [Home(str(tmp_path), "/opt/app", {"HOME": "/home"})]
    link.symlink_to(tmp_path / "app.dbg")
    assert DebugFiles(program, homes).dwarf is None
    link.unlink()
    link.symlink_to("/app.dbg")
    assert DebugFiles(program, homes).dwarf


@pytest.mark.slow
def test_a_root_that_has_gone(tmp_path):
    if os.geteuid():
        pytest.skip("needs root, for chroot")
    (root := tmp_path / "root").mkdir()
    prepared(root, f"{SPLIT}; mkdir -p usr/lib/debug; mv app.dbg usr/lib/debug", "-static")
    found = callers("sh", "-c", f"{tool('chroot')} {root} /app; rm -r {root}")
    assert {("now_ns", 8, 1), ("now_ns", 8, 2)} <= found


def test_without_the_library(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    lines = Lines(Dwarf(Path(subject("inlined.c")).read_bytes()))
    assert (lines.frames(0x1000), lines.problem) == ([], NO_LIBRARY)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("go", "cgo", "flags"),
    [
        ("go", False, ()),
        (NEW_GO, False, ("-buildmode=pie",)),
        (NEW_GO, True, ("-ldflags=-s -w",)),
        (NEW_GO, True, ("-buildmode=pie", "-ldflags=-s -w")),
    ],
)
def test_go(go, cgo, flags, tmp_path):
    if cgo:
        tool("cc")
    shutil.copy(PROGRAMS / "inlined.go", tmp_path)
    (tmp_path / "c.go").write_text("package main\n" + '// int one(void) { return 1; }\nimport "C"\n' * cgo)
    environment = {**os.environ, "CGO_ENABLED": str(int(cgo)), "CC": "cc", "GOCACHE": str(ROOT / ".cache/go-build")}
    environment.pop("GOROOT", None)
    output_of(str(go), "build", *flags, "-o", "app", "inlined.go", "c.go", cwd=tmp_path, env=environment)
    assert ("main.stamp", 9, 1000) in callers(tmp_path / "app")
    assert ("main.poll", 14, 1000) in callers("--skip", "main.stamp", tmp_path / "app")
    findings = report("audit", tmp_path / "app")["targets"][0]["findings"]
    assert ("vdso", "runtime.nanotime1") in {(each["kind"], each["symbol"]) for each in findings}


@pytest.mark.slow
def test_go_for_i386(tmp_path):
    need_i386()
    environment = {**os.environ, "GOARCH": "386", "GOCACHE": str(ROOT / ".cache/go-build")}
    output_of("go", "build", "-o", tmp_path / "app", PROGRAMS / "inlined.go", env=environment)
    assert ("main.stamp", 9, 1000) in callers(tmp_path / "app")
