"""Headings, names and notes, held against what is known of the images by other means."""

import random
import re
import subprocess

import pytest

import vdsoscope
from fixtures import machine
from fixtures.elf_writer import vdso_image
from tests.support import CORPUS, need_export, need_i386, on_terminal, output_of, report, run, tool, x86_only
from vdsoscope.listing.meaning.topics import Topic

ANALYSED = [path for path in CORPUS if path.name.startswith(("x86_64", "i386", "x32", "aarch64"))]
OTHERS = [path for path in CORPUS if path not in ANALYSED]
WITH_GETRANDOM = [path for path in ANALYSED if b"_getrandom\0" in path.read_bytes()]
ON_EVERY_MACHINE = ("CHOOSE", "BEGIN", "MODE", "COUNTER", "SCALE", "RETRY", "CARRY", "COARSE", "FALLBACK")


def code_of(listing):
    return [insn for function in listing.functions for insn in function.instructions if insn.reached]


def is_about(insn, *names):
    return any(Topic[name].value[1:] in (insn.block or "") for name in names)


def check_clock_gettime(listing):
    code = code_of(listing)
    blocks = {insn.block for insn in code}
    assert {Topic[name].value for name in ON_EVERY_MACHINE} <= blocks
    assert any(block and block.startswith("Time namespace") for block in blocks)
    assert (Topic.PVCLOCK.value in blocks) <= (listing.abi != "aarch64")
    assert sum(insn.block is None for insn in code) < len(code) / 20
    for insn in code:
        assert insn.kind != "counter-read" or is_about(insn, "COUNTER", "PVCLOCK", "HVCLOCK"), insn
        assert insn.kind != "kernel-entry" or is_about(insn, "FALLBACK"), insn
        assert "0x3b9aca00" not in insn.text or is_about(insn, "CARRY"), insn
    notes = "\n".join(insn.note or "" for insn in code)
    for said in ("10^9", "mask of clock ids: REALTIME MONOTONIC BOOTTIME TAI", "marks a time namespace", "mode "):
        assert said in notes
    assert "in user space, without a syscall" in listing.explanation[0]


@pytest.mark.slow
def test_this_machines_clock_gettime(abi):
    listing = vdsoscope.disasm("clock_gettime", abi=abi)
    check_clock_gettime(listing)
    reads = [insn.brief for insn in code_of(listing) if (insn.brief or "").startswith("reads ")]
    for name in ("seq", "clock_mode", "cycle_last", "mult", "shift", "basetime[clock].nsec", "offset[clock].sec"):
        assert any(name in note for note in reads), name
    assert not any("[vvar" in note for note in reads)


@pytest.mark.parametrize("path", ANALYSED, ids=lambda path: path.stem)
def test_a_real_images_clock_gettime(path):
    listing = vdsoscope.disasm("clock_gettime", file=path)
    check_clock_gettime(listing)
    assert (Topic.PVCLOCK.value in {insn.block for insn in code_of(listing)}) == (listing.abi != "aarch64")
    notes = "\n".join(insn.note or "" for insn in code_of(listing))
    assert all(role in notes for role in ("the seqlock's seq", "the multiplier", "the shift"))
    assert not re.search(r"cycle_last|basetime", notes)  # nothing makes its layout certain


@pytest.mark.parametrize("path", [None, *ANALYSED], ids=lambda path: path.stem if path else "live")
def test_every_export_is_explained(path):
    exports = {symbol.name for symbol in vdsoscope.symbols(file=path).symbols}
    for name in ("gettimeofday", "time", "clock_getres", "getcpu", "getrandom"):
        if not {f"__vdso_{name}", f"__kernel_{name}"} & exports:
            continue
        listing = vdsoscope.disasm(name, file=path)
        assert listing.explanation, name
        if name == "getrandom":
            parts = (
                "CHECK",
                "QUERY",
                "READY",
                "CLAIM",
                "GENERATION",
                "RESEED",
                "COPY",
                "CHACHA",
                "RECHECK",
                "FALLBACK",
            )
            assert {Topic[part].value for part in parts} <= {insn.block for insn in code_of(listing)}
            assert [(f.name, f.inferred) for f in listing.functions][1:] == [("chacha20_blocks", True)]


def test_headings_agree_with_the_kernels_source():
    debug_file = next((path.parent / "debug" / "x86_64.debug" for path in CORPUS), None)
    if not debug_file or not debug_file.exists():
        pytest.skip("needs a corpus with a debug file (VDSOSCOPE_CORPUS)")
    code = code_of(vdsoscope.disasm("clock_gettime", file=debug_file.with_suffix(".so")))
    found = output_of("addr2line", "-aif", "-e", debug_file, *(hex(insn.address) for insn in code))
    inlined = [set(part.split("\n")[1::2]) for part in re.split(r"^0x", found, flags=re.M)[1:]]
    expected = {
        "vread_pvclock": lambda insn: is_about(insn, "PVCLOCK"),
        "vread_hvclock": lambda insn: is_about(insn, "HVCLOCK"),
        "__iter_div_u64_rem": lambda insn: is_about(insn, "CARRY"),
        "vdso_calc_ns": lambda insn: is_about(insn, "SCALE"),
        "clock_gettime_fallback": lambda insn: is_about(insn, "FALLBACK"),
        "do_hres_timens": lambda insn: insn.block.startswith(("Time namespace", "Paravirtual")),
    }
    for function, fits in expected.items():
        own = [insn for insn, functions in zip(code, inlined, strict=True) if function in functions and insn.block]
        assert own
        assert sum(map(fits, own)) >= 0.85 * len(own), function


@pytest.mark.parametrize("path", OTHERS[::4], ids=lambda path: path.stem)
def test_other_machines_get_no_headings_and_are_told_so(path):
    listing = vdsoscope.disasm("clock_gettime", file=path)
    assert {insn.block for insn in code_of(listing)} == {None}
    assert (listing.explanation, "x86 and aarch64 only" in listing.remark) == ((), True)


def test_code_that_is_not_recognised_gets_no_label(tmp_path):
    # It reads the counter and some data, but under no seqlock: rdtsc; add rax, [rip - 0x2000]; ret
    code = bytes.fromhex("0f31 48030500e0ffff c3")
    exports = {"__vdso_clock_gettime": (0, len(code)), "__vdso_new": (len(code), len(code))}
    (tmp_path / "odd.so").write_bytes(vdso_image("x86_64", code * 2, exports))
    listing = vdsoscope.disasm("clock_gettime", file=tmp_path / "odd.so")
    assert (listing.explanation, {insn.block for insn in code_of(listing)}) == ((), {Topic.COUNTER.value})
    assert {insn.block for insn in code_of(vdsoscope.disasm("new", file=tmp_path / "odd.so"))} == {None}


@pytest.mark.slow
def test_a_dump_has_its_fields_only_with_the_running_kernels_build_id(tmp_path):
    data, build_id = vdsoscope.dump().data, bytes.fromhex(vdsoscope.info().build_id)
    (tmp_path / "same.so").write_bytes(data)
    (tmp_path / "other.so").write_bytes(data.replace(build_id, bytes(len(build_id))))
    assert "cycle_last" in run("disasm", "clock_gettime", "--file", tmp_path / "same.so").stdout
    other = run("disasm", "clock_gettime", "--file", tmp_path / "other.so").stdout
    assert "cycle_last" not in other
    assert "the counter at the last tick" in other
    assert "kernel image with BTF" in other


@pytest.mark.slow
@x86_only
def test_an_internal_name_or_an_address_picks_a_function():
    if not machine.has_internal_vdso_functions():
        pytest.skip("needs a vDSO with internal functions")
    inferred = [function for function in report("disasm")["functions"] if function["inferred"]]
    inner = next(function for function in inferred if not function["name"].startswith("sub_"))
    second = inner["instructions"][1]["address"]
    for spelling in (inner["name"], f"sub_{inner['address'][2:]}", second, f"[vdso]+{second}"):
        assert [function["name"] for function in report("disasm", spelling)["functions"]] == [inner["name"]]
    text = run("disasm", second).stdout
    assert re.search(rf"^> +{second[2:]} ", text, re.M)
    assert f"{inner['name']}: (name inferred)" in text
    assert inner["name"] in run("disasm", inner["name"][:-1], status=2).stderr
    assert "no code at" in run("disasm", "0x10", status=2).stderr


def test_the_first_and_the_last_screen_say_why_there_is_no_syscall():
    lines = re.sub(r"\x1b\[\d+m", "", on_terminal("disasm", "clock_gettime")).splitlines()
    assert max(map(len, lines)) <= 80
    for screen in (lines[:23], lines[-23:]):
        assert "without a syscall" in " ".join(" ".join(screen).split())
    assert "Summary" in lines[-23:]


def test_the_graph_has_headings_and_a_legend():
    graph = run("disasm", "clock_gettime", "--dot").stdout
    drawn = subprocess.run([tool("dot"), "-Tplain"], input=graph, capture_output=True, text=True, check=True).stdout
    for said in (Topic.CARRY.value, Topic.FALLBACK.value, "enters the kernel", "a branch that is taken"):
        assert said in drawn.replace("\\\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("path", [None, *ANALYSED[:2]], ids=lambda path: path.stem if path else "live")
def test_damaged_code_is_still_listed(path, tmp_path):
    data, chance = vdsoscope.dump(file=path).data, random.Random(1)
    code = code_of(vdsoscope.disasm("clock_gettime", file=path))
    for _ in range(5):
        damaged = bytearray(data)
        for insn in chance.sample(code, 30):
            damaged[insn.address + chance.randrange(len(insn.bytes))] = chance.randrange(256)
        (tmp_path / "damaged.so").write_bytes(damaged)
        assert vdsoscope.disasm("clock_gettime", file=tmp_path / "damaged.so").functions[0].instructions


def briefs_of(function, **options):
    return [insn.brief for insn in code_of(vdsoscope.disasm(function, **options)) if insn.brief]


@pytest.mark.parametrize("path", ANALYSED, ids=lambda path: path.stem)
def test_the_time_and_a_namespaces_offset_are_told_apart_without_a_layout(path):
    reads = [brief for brief in briefs_of("clock_gettime", file=path) if brief.startswith("reads ")]
    assert not any("+ index" in brief for brief in reads)
    assert any("the time at the last tick" in brief for brief in reads)
    assert any("the namespace's offset" in brief for brief in reads)


@pytest.mark.parametrize("path", [path for path in ANALYSED if "aarch64" in path.name], ids=lambda path: path.stem)
def test_an_offset_that_is_read_amid_the_scaling_is_not_called_the_time(path):
    code = code_of(vdsoscope.disasm("clock_gettime", file=path))
    amid = [insn for insn in code if insn.text.startswith("ldp") and is_about(insn, "SCALE") and "index" in insn.note]
    assert amid
    assert {insn.brief for insn in amid} == {"reads the namespace's offset"}


@pytest.mark.parametrize(("function", "field"), [("time", "basetime[CLOCK_REALTIME].sec"), ("clock_getres", "_res")])
def test_a_field_is_named_when_arithmetic_picks_the_namespaces_page(abi, function, field):
    if function == "time" and abi == "aarch64":
        pytest.skip("needs a vDSO that exports time")
    assert any(field in brief for brief in briefs_of(function, abi=abi))


@pytest.mark.parametrize("path", [None, *ANALYSED], ids=lambda path: path.stem if path else "live")
def test_a_mask_names_all_its_clocks(path):
    masks = [brief for brief in briefs_of("clock_getres", file=path) if "mask of clock ids" in brief]
    assert masks
    assert not any(re.search(r" \d", brief) for brief in masks)


@pytest.mark.slow
def test_kernel_vsyscall_is_no_fallback():
    need_i386()
    assert vdsoscope.where("__kernel_vsyscall", abi="i386").places[0].block == Topic.KERNEL_VSYSCALL.value


@x86_only
def test_getcpu_reads_no_page():
    assert re.search(r"data pages +none", run("disasm", "getcpu").stdout)


@pytest.mark.slow
def test_this_machines_listing_ends_with_how_to_run_it(tmp_path):
    (tmp_path / "dump.so").write_bytes(vdsoscope.dump().data)
    assert run("disasm", "clock_gettime").stdout.endswith("vdsoscope disasm clock_gettime:MONOTONIC\n")
    assert ":MONOTONIC" not in run("disasm", "clock_gettime", "--file", tmp_path / "dump.so").stdout


def test_a_diff_shows_no_label_of_the_listing():
    pair = [path for path in ANALYSED if "aarch64" in path.name] or pytest.skip(
        "needs a corpus with aarch64 images (VDSOSCOPE_CORPUS)"
    )
    assert "; .L" not in run("diff", pair[0], pair[-1], status=1).stdout


@pytest.mark.parametrize("path", [None, *WITH_GETRANDOM], ids=lambda path: path.stem if path else "live")
def test_the_fields_of_getrandoms_state_are_explained(path):
    if path is None:
        need_export("getrandom")
    notes = {insn.brief for insn in code_of(vdsoscope.disasm("getrandom", file=path))}
    assert {"marks the state as in use", "marks the state as free", "is the state in use?"} <= notes
