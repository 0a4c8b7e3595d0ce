import os

import pytest

import vdsoscope
from tests.support import report, run, running, subject, terminal_lines
from vdsoscope.host import process


def test_mappings_and_auxv_of_a_process(abi):
    with running(subject("idle.c", *["-m32"] * (abi == "i386"))) as child, open(f"/proc/{child.pid}/maps") as maps:
        lines = {words[-1]: words[:2] for words in map(str.split, maps) if words[-1].startswith("[v")}
        data = report("maps", "--pid", child.pid)
    starts = {m["name"]: m["start"] for m in data["mappings"]}
    spans = {m["name"]: f"{int(m['start'], 16):08x}-{int(m['end'], 16):08x}" for m in data["mappings"]}
    assert {m["name"]: [spans[m["name"]], m["perms"]] for m in data["mappings"]} == lines
    own = {mapping.name: [page.readable for page in mapping.pages] for mapping in vdsoscope.maps().mappings}
    assert [[page["readable"] for page in m["pages"]] for m in data["mappings"] if m["name"] == "[vvar]"] == [
        own["[vvar]"]
    ]
    auxv = {entry["name"]: entry["value"] for entry in data["auxv"]}
    assert (auxv["AT_SYSINFO_EHDR"], auxv["AT_PAGESZ"]) == (starts["[vdso]"], os.sysconf("SC_PAGESIZE"))


def test_readable_pages_are_those_that_do_not_fault():
    import ctypes
    import faulthandler

    pages = [page for mapping in vdsoscope.maps().mappings for page in mapping.pages]
    assert pages
    for page in pages:
        if not (pid := os.fork()):
            faulthandler.disable()
            ctypes.CDLL(None).prctl(4, 0)  # no core file
            ctypes.c_char.from_address(page.address).value  # noqa: B018
            os._exit(0)
        assert page.readable == (os.waitpid(pid, 0)[1] == 0)


def test_no_such_process():
    assert "no process 4194999" in run("maps", "--pid", 4194999, status=2).stderr


@pytest.mark.parametrize(
    ("uid", "owner", "scope", "cause"),
    [(1000, "7", 0, "another user"), (1000, "1000", 1, "Yama"), (0, "0", 0, "container"), (0, "0", 3, "Yama")],
)
def test_a_denial_names_its_cause(monkeypatch, uid, owner, scope, cause):
    monkeypatch.setattr(process, "status_of", lambda _: {"Uid": owner})
    monkeypatch.setattr(process, "yama_scope", lambda: scope)
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    assert cause in process.denial(os.getpid()).message


def test_a_terminal_gets_only_the_entries_that_matter():
    short, whole = terminal_lines("maps"), terminal_lines("maps", "-v")
    assert len(short) <= 20
    assert any("AT_SYSINFO_EHDR" in line and "how libc finds the vDSO" in line for line in short)
    assert ["AT_PHENT" in "".join(lines) for lines in (short, whole)] == [False, True]
    assert run("maps").stdout.count(" AT_") == sum(bool(entry.name) for entry in vdsoscope.maps().auxv)
