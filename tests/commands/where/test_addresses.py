"""Addresses as tools print them."""

import re

import pytest

import vdsoscope
from fixtures.elf_writer import TEXT, vdso_image
from tests.support import CORPUS, on_terminal, output_of, report, run, running, subject
from vdsoscope.commands.where.inputs import sort_words

# time: push rbp; mov rbp, rsp; call helper; pop rbp; ret.  getcpu: jmp helper.  helper: mov [rdi], rax; ret
CODE = bytes.fromhex("55 4889e5 e807000000 5d c3 eb03 909090 488907 c3")
IMAGE = vdso_image("x86_64", CODE, {"__vdso_time": (0, 11), "__vdso_getcpu": (11, 2)})
MAPS = "7ffff7fc9000-7ffff7fcb000 r-xp 00000000 00:00 0          [vdso]"


@pytest.fixture
def image(tmp_path):
    (tmp_path / "vdso.so").write_bytes(IMAGE)
    return tmp_path / "vdso.so"


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "line",
    [
        "0x804",
        "804",
        "[vdso]+0x804",
        "time+0x4",
        "<__vdso_time+4>",
        "__vdso_time+0x4/0xb",
        "[.] 0x0000000000000804",
        "\t             804 [unknown] ([vdso])",
        "  app 7 [001] 5.25: 250000 cpu-clock:  7ffff7fc9804 __vdso_time+0x4 ([vdso])",
        "    12.50%  app  [vdso]  [.] 0x0000000000000804",
        "# dso: [vdso]\n    12.50%  app  [.] 0x0000000000000804",
        "=> 0x7ffff7fc9804 <__vdso_time+4>:\tcall 0x7ffff7fc9810",
        "[ 9.1] app[7]: segfault at 8 ip 00007ffff7fc9804 sp 00007ffc0 error 6 in [vdso][7ffff7fc9000+2000]",
        "traps: app[7] general protection fault ip:7ffff7fc9804 sp:7ffc0 error:0 in [vdso][804,7ffff7fc9000+2000]",
        "# C  [linux-vdso.so.1+0x804]  __vdso_time+0x4",
        "linux-vdso.so.1(+0x804) [0x7ffff7fc9804]",
        "linux-vdso.so.1(__vdso_time+0x4)[0x7ffff7fc9804]",
        "#0  0x00007ffff7fc9804 n/a (linux-vdso.so.1 + 0x804)",
        f"#0  \x1b[34m0x00007ffff7fc9804\x1b[m in ?? ()\n{MAPS}",
        f"{MAPS}\nPC=0x7ffff7fc9804 m=0 sigcode=1",
        "app 7 0.0: PERF_RECORD_MMAP2 7/7: [0x7ffff7fc9000(0x2000) @ 0 00:00 0 0]: r-xp [vdso]\n7ffff7fc9804",
    ],
)
def test_each_form(image, line):
    (place,) = vdsoscope.where(log=line, file=image).places
    assert (place.address, place.function, place.offset, place.exports) == (0x804, "__vdso_time", 4, ("time",))
    assert (place.text, place.remark) == ("call 0x810", None)


@pytest.mark.parametrize(
    "line",
    [
        "804 [unknown] (/usr/lib/libc.so.6)",
        "7ffff7e00804 time+0x4 (/usr/lib/libc.so.6)",
        "  3.00%  app  libc.so.6  [.] 0x0000000000000804",
        "#1  0x00007ffff7e00804 in time () from /lib/libc.so.6",
        "app[7]: segfault at 8 ip 00007ffff7e00804 sp 00007ffc0 error 6 in libc.so.6[7ffff7e00000+2000]",
        "linux-gate.so.1(+0x804)",
        "[vdso]+0x90804",
        MAPS,
    ],
)
def test_what_is_not_the_vdsos_is_passed_over(image, line):
    result = vdsoscope.where(log=line, file=image)
    assert (result.places, result.passed_over, result.unplaced) == ((), 1, 0)


def test_a_dump_of_memory_is_no_list_of_addresses(image):
    dump = "0x00007ffff7fc9800:   55 48 89 e5 e8 07 00 00 00 5d c3 eb 03 90 90 90"
    assert vdsoscope.where(log=f"{dump}\n{MAPS}", file=image).places == ()


def test_an_absolute_address_is_never_guessed_silently(image):
    frame = "#0  0x00007ffff7fc9804 in ?? ()"
    for asked in ({"addresses": frame}, {"log": frame}, {"addresses": 0x7FFFF7FC9804}):
        with pytest.raises(vdsoscope.InputError, match=r"--pid.*at 0x804"):
            vdsoscope.where(**asked, file=image)
    result = vdsoscope.where(log=f"{frame}\n7ffff7fc9804 [unknown] ([vdso])", file=image)
    assert (result.unplaced, [place.address for place in result.places]) == (1, [0x804])
    assert "deduced" in result.places[0].remark


def test_odd_places_say_so(image):
    shared, middle, header = vdsoscope.where(["sub_810", 0x805, "0x10"], file=image).places
    assert (shared.exports, shared.offset) == (("getcpu", "time"), 0)
    assert "middle of the instruction at 0x804" in middle.remark
    assert (header.region, header.function, header.text) == ("headers", None, None)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["tiem+4"], "Did you mean time"),
        (["0x90000"], "is not in the x86_64 vDSO"),
        (["./core.7"], "cannot read"),
        ([], "no address to look up"),
    ],
)
def test_bad_input(image, words, said):
    assert said in run("where", "--file", image, *words, input="", status=2).stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stdin_as_people_save_it(image, encoding):
    text = "0x804\r\n\r\nno address\r\n[vdso]+0x800 \r\n0x804".encode(encoding)
    found = report("where", "--file", image, input=text, text=False)
    assert [place["address"] for place in found["places"]] == ["0x804", "0x800", "0x804"]
    assert (found["passed_over"], found["crash"]) == (1, None)


def test_many_are_counted_and_a_few_are_shown_in_full(image, tmp_path):
    (log := tmp_path / "log").write_text("800\n801\n809\n80a\n" + "804\n" * 3 + "other text\n")
    shown = on_terminal("where", image, log, NO_COLOR="1").splitlines()
    assert shown[1].split()[:3] == ["3", "0x804", "__vdso_time+0x4"]
    assert "Skipped 1 line with no vDSO address." in shown
    # A path is never broken, however long the test's folder is.
    assert max(len(line.replace(str(tmp_path), "")) for line in shown) <= 80
    assert "Next, to" not in "".join(shown)
    assert "> 804  call" in run("where", "--file", image, hex(TEXT + 4)).stdout


def test_a_process_gives_the_base():
    with running(subject("idle.c")) as child:
        starts = {each.name: each.start for each in vdsoscope.maps(pid=child.pid).mappings}
        (entry,) = vdsoscope.where("clock_gettime").places
        frame = f"#0  {starts['[vdso]'] + entry.address:#018x} in ?? ()"
        code, data = vdsoscope.where([frame, starts["[vvar]"] + 0x80], pid=child.pid).places
    assert (code.address, code.offset, data.region) == (entry.address, 0, "vvar")
    assert "[vvar], page 0 + 0x80" in data.remark


@pytest.mark.parametrize(
    "path", [path for path in CORPUS if path.name.startswith("x86_64")], ids=lambda path: path.name
)
def test_instructions_start_where_objdump_says(path):
    starts = re.findall(
        r"^ +([0-9a-f]+):\t", output_of("objdump", "-d", "-j", ".text", "--no-show-raw-insn", path), re.M
    )
    places = vdsoscope.where(starts, file=path).places
    assert [place.address for place in places] == [int(start, 16) for start in starts]
    assert not [place for place in places if "middle" in (place.remark or "")]


def test_a_sample_at_a_nop_that_runs_is_placed(tmp_path):
    # The hottest place of a real profile is the nop that follows rdtscp.
    (tmp_path / "nop.so").write_bytes(vdso_image("x86_64", bytes.fromhex("0f01f9 90 c3"), {"__vdso_time": (0, 5)}))
    result = vdsoscope.where(log="7ffff7fc9803 __vdso_time ([vdso])", file=tmp_path / "nop.so")
    assert (result.unplaced, [place.text for place in result.places]) == (0, ["nop"])


def test_a_profile_by_function_blames_no_instruction(image):
    (place,) = vdsoscope.where(log="  94.88%  app  [vdso]  [.] __vdso_time", file=image).places
    assert "names only the function" in place.remark


@pytest.mark.parametrize("name", ["hs_err_pid42.log", "backtrace.txt", "app.core"])
def test_a_missing_log_or_core_is_not_taken_for_a_function(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sort_words([name], None) == ([], [name], None)
