"""The live vDSO, held against /proc, readelf and objdump."""

import hashlib
import os
import re

import pytest

import vdsoscope
from tests.support import MACHINE, on_terminal, output_of, report, run, running, subject, x86_only


def mapping_of(pid):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        start, end = (int(n, 16) for n in next(m for m in maps if "[vdso]" in m).split()[0].split("-"))
        return os.pread(memory.fileno(), end - start, start)


def test_dump_is_the_whole_mapping(tmp_path):
    data = report("dump", cwd=tmp_path)
    image = (tmp_path / "vdso.so").read_bytes()
    assert image == mapping_of("self") == run("dump", "-o", "-", text=False).stdout
    assert (data["path"], data["size"], data["sha256"]) == ("vdso.so", len(image), hashlib.sha256(image).hexdigest())


def test_dump_says_what_it_wrote(tmp_path):
    text = run("dump", cwd=tmp_path).stdout
    assert "ELF shared library" in text
    assert {"clock_gettime", "gettimeofday"} <= set(re.search(r"functions:\n  (.*)", text)[1].split(", "))


def test_a_terminal_gets_the_segments_only_when_asked():
    short = on_terminal("info")
    assert "build id" in short and "Add -v" in short and "LOAD" not in short
    assert "LOAD" in on_terminal("info", "-v") and "LOAD" in run("info").stdout


def test_a_process_of_either_width(abi):
    with running(subject("idle.c", *["-m32"] * (abi == "i386"))) as child:
        assert vdsoscope.dump(pid=child.pid).data == mapping_of(child.pid) == vdsoscope.dump(abi=abi).data
        assert vdsoscope.info(pid=child.pid).abi == abi


def test_an_existing_file_needs_force(tmp_path):
    (path := tmp_path / "kept").write_text("mine")
    assert "--force" in run("dump", "-o", path, status=2).stderr
    assert path.read_text() == "mine"
    run("dump", "-o", path, "--force")
    assert path.read_bytes()[:4] == b"\x7fELF"
    assert os.listdir(tmp_path) == ["kept"]


@pytest.mark.mostly_slow
def test_symbols_match_readelf(dumped):
    rows = (line.split() for line in output_of("readelf", "-W", "--dyn-syms", dumped).splitlines())
    expected = {
        (*r[7].split("@@"), hex(int(r[1], 16)), int(r[2]), r[4], r[3]) for r in rows if len(r) == 8 and "@@" in r[7]
    }
    keys = ("name", "version", "address", "size", "bind", "type")
    assert {tuple(map(s.get, keys)) for s in report("symbols", "--file", dumped)["symbols"]} == expected != set()


def test_info_matches_readelf(dumped):
    info, text = report("info", "--file", dumped), output_of("readelf", "-W", "-n", "-d", "-S", dumped)
    assert f"Build ID: {info['build_id']}" in text
    assert f"soname: [{info['soname']}]" in text
    assert [s["name"] for s in info["sections"]] == re.findall(r"\[ *[1-9]\d*\] (\S+)", text)
    assert len(info["images"]) == 1


@pytest.mark.mostly_slow
def test_kernel_entries_and_counters_match_objdump(dumped):
    lines = re.findall(r"^ *(\w+):\t(.*)", output_of("objdump", "-d", "-j.text", "--no-show-raw-insn", dumped), re.M)
    patterns = {"kernel-entry": r"\b(syscall|sysenter|int +\$0x80|svc)\b", "counter-read": r"rdtsc|rdpid|^lsl.*%|cntv"}
    found = [i for f in vdsoscope.disasm(file=dumped).functions for i in f.instructions]
    for kind, pattern in patterns.items():
        expected = {int(address, 16) for address, text in lines if re.search(pattern, text)}
        assert {i.address for i in found if i.kind == kind} == expected != set()


@pytest.mark.mostly_slow
def test_disasm_teaches_the_call(abi):
    text = run("disasm", "clock_gettime", "--abi", abi).stdout
    assert re.search(r"fallback syscall +clock_gettime", text)
    assert re.search(r"; reads seq", text)
    assert "counter" in text
    assert ".L1:" in text


@x86_only
def test_att_syntax():
    assert "%rbp" in run("disasm", "time", "--syntax", "att").stdout


def test_graphviz_accepts_the_graph():
    assert "<svg" in output_of("dot", "-Tsvg", input=run("disasm", "clock_gettime", "--dot").stdout)


def test_fallbacks_agree_with_what_the_kernel_saw(abi):
    from vdsoscope.calls import short_name

    fallbacks = {short_name(s.name): s.fallbacks for s in vdsoscope.symbols(abi=abi).symbols}
    entering = [call for call in vdsoscope.verify(abi=abi).calls if call.syscalls]
    assert entering
    assert all(set(call.syscalls) <= set(fallbacks[call.function]) for call in entering)


def test_an_unknown_function_gets_the_nearest():
    with pytest.raises(vdsoscope.InputError, match="Did you mean clock_gettime"):
        vdsoscope.disasm("clock_getime", abi=MACHINE)
