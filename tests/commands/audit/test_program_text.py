"""What `audit PATH` and `audit --pid` print."""

import io
import json
import os
import re
import shlex
import shutil

import pytest

import vdsoscope
from tests.support import on_terminal, running, subject, tool, x86_only
from vdsoscope.commands.audit.here import Here, on_this_machine
from vdsoscope.programs import static_libc
from vdsoscope.render.audit.programs import show_failures, show_programs
from vdsoscope.render.screen import Screen

SCREEN = 24
UNCHECKED = Here("none", {})


def text_of(result, here=UNCHECKED, pid=None, is_short=False):
    screen = Screen(stream := io.StringIO())
    screen.is_short = is_short
    show_programs(screen, result, here, pid)
    return stream.getvalue()


@pytest.mark.slow
def test_curl_fits_one_screen():
    lines = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", on_terminal("audit", tool("curl"))).split("\r\n")
    assert len(lines) <= SCREEN
    assert max(len(line.rpartition("\r")[2]) for line in lines) <= 80


def test_a_library_stands_apart_and_verbose_keeps_every_site(monkeypatch):
    library = subject("library.c", "-shared", "-fPIC")
    result = vdsoscope.audit_programs(subject("every_clock.c", "-DCALL=getpid()", "-Wl,--no-as-needed", library))
    own, libraries = text_of(result).split("In its libraries")
    assert ("clock_gettime" in own, "clock_gettime" in libraries, "0x" in libraries) == (False, True, False)
    (finding,) = result.targets[0].findings
    assert not finding.own
    monkeypatch.setattr(Screen, "is_verbose", True)
    assert f"{finding.address:#x} in library_poll" in text_of(result)


def test_each_function_gets_the_machines_own_verdict():
    result = vdsoscope.audit_programs(subject("every_clock.c"))
    here = Here("none", {result.targets[0].abi: {"clock_gettime": "kernel", "gettimeofday": "user-space"}})
    machine = text_of(result, here).partition("On this machine")[2]
    assert "falls back to a syscall for clock_gettime." in machine
    assert "answers gettimeofday in user space.\n" in machine
    assert "could not be checked for clock_getres" in machine


@pytest.mark.parametrize(
    ("given", "suggested"), [("./x", "./x"), ("x", "./x"), ("it's $a b", "./it's $a b"), ("d/x", "d/x")]
)
def test_the_next_command_can_be_pasted(tmp_path, monkeypatch, given, suggested):
    monkeypatch.chdir(tmp_path)
    os.mkdir("d")
    shutil.copy(subject("read_clock.c"), given)
    assert shlex.split(text_of(vdsoscope.audit_programs(given)).splitlines()[-1])[-2:] == ["--", suggested]


def test_a_path_that_would_not_run_is_not_suggested(tmp_path):
    shutil.copy(subject("read_clock.c"), tmp_path / "x")
    library = subject("library.c", "-shared", "-fPIC")
    for result in (vdsoscope.audit_programs("/x", root=tmp_path), vdsoscope.audit_programs(library)):
        assert result.targets[0].findings
        assert "Next, to" not in text_of(result)


def test_a_program_without_vdso_calls_gets_no_suggestion():
    assert "Next, to" not in text_of(vdsoscope.audit_programs(subject("idle.c")))


def test_a_short_screen_hides_no_gap(tmp_path):
    for n in range(8):
        shutil.copy(subject("idle.c"), tmp_path / f"idle{n}")
        (tmp_path / f"job{n}").write_text(f"#!/absent/shell{n}\n")
        (tmp_path / f"job{n}").chmod(0o755)
    for gate in ((), ("--fail-on", "vdso")):
        text = on_terminal("audit", tmp_path, *gate)
        assert [f"/absent/shell{n}" in text for n in range(8)] == [True] * 8


@pytest.mark.slow
def test_a_large_folder_fits_one_screen(tmp_path):
    shutil.copy(subject("others.c"), tmp_path / "rare")
    for n in range(300):
        shutil.copy(subject("read_clock.c"), tmp_path / f"clock{n}")
        (tmp_path / f"cut{n}").write_bytes(b"\x7fELF\2\1\1")
    result = vdsoscope.audit_programs(tmp_path)
    assert text_of(result).count(f"{tmp_path}/cut") == 300
    text = text_of(result, is_short=True)
    assert len(text.splitlines()) < SCREEN
    assert re.search(r"vdso +301 +0 .*\n(.*\n)?  io_uring +1 +0 +0  rare", text)
    assert "cut0 and 299 more" in text


def test_a_limit_that_was_reached_is_named(monkeypatch):
    monkeypatch.setattr(static_libc, "_MOST_LOOKUPS", 1)
    text = text_of(vdsoscope.audit_programs(subject("read_clock.c", "-static", "-s")))
    assert "limit on searches for callers" in text
    assert "that strace would miss" not in text


def test_a_syscall_whose_number_is_not_a_constant():
    text = text_of(vdsoscope.audit_programs(subject("every_clock.c", "-DCALL=syscall(result)")))
    assert "a syscall chosen at run time" in text


def test_a_process_under_a_filter():
    unused_syscall = "9999"
    with running(subject("sandboxed.c"), unused_syscall, subject("on_request.c")) as child:
        result = vdsoscope.audit_programs(pid=child.pid)
    (ours,) = vdsoscope.audit_programs(subject("on_request.c")).targets
    (target,) = json.loads(vdsoscope.to_json(result))["targets"]
    assert (target["seccomp"], ours.seccomp) == ("filter", None)
    assert target["seccomp_filters"] != 0
    assert f"vdsoscope audit --seccomp pid:{child.pid}\n" in text_of(result, pid=child.pid)


def test_what_kept_the_machine_from_being_checked_is_named(monkeypatch):
    def refuse(**_):
        raise vdsoscope.UnavailableError("this kernel has no vDSO", "Boot without vdso=0.")

    monkeypatch.setattr("vdsoscope.commands.verify.report.verify", refuse)
    result = vdsoscope.audit_programs(subject("read_clock.c"))
    assert "could not be checked for clock_gettime: this kernel has no vDSO" in text_of(result, on_this_machine(result))


@x86_only
@pytest.mark.parametrize(("flags", "doubt"), [((), ""), (("-DFALLBACK",), ", perhaps only as a fallback")])
def test_a_gate_says_when_the_vsyscall_page_may_be_a_fallback(flags, doubt):
    path = subject("vsyscall_fallback.c", *flags)
    show_failures(Screen(stream := io.StringIO()), vdsoscope.audit_programs(path, fail_on=["vsyscall"]))
    assert stream.getvalue() == f"FAILED  {path} uses vsyscall{doubt}\n"
