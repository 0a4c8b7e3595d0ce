"""Whatever trace sees a real program do, audit has predicted, or has warned of for that very program."""

import glob
import os
import shutil
import socket
import subprocess

import pytest

import vdsoscope
from tests.support import subject, tool
from vdsoscope.programs.libc import without_width


def installed(name):
    """The system's own, and not a version manager's script."""
    path = shutil.which(name, path="/usr/bin:/usr/sbin") or tool(name)
    return os.path.realpath(path)


def psql():
    return next(iter(glob.glob("/usr/lib/postgresql/*/bin/psql")), None) or pytest.skip("needs psql")


PYTHON = "import time, tempfile; time.time(); time.get_clock_info('time'); time.process_time()"
COMMANDS = {
    "date": lambda: [installed("date")],
    "bash": lambda: [installed("bash"), "-c", "echo $SECONDS $RANDOM; time :"],
    "perl": lambda: [installed("perl"), "-e", "time; open F, '+>', undef"],
    "sed": lambda: [installed("sed"), "-i", "s/a/b/", "file"],  # reads no clock itself, but mkostemp does
    "git": lambda: [installed("git"), "init", "-q", "."],
    "curl": lambda: [installed("curl"), "-q", "-s", "file:///dev/null"],
    "nginx": lambda: [installed("nginx"), "-t", "-e", "stderr", "-p", ".", "-c", "file"],
    "psql": lambda: [psql(), "-X", "host=/proc/self/cwd port=5432 connect_timeout=2"],
    "go": lambda: [subject("now.go"), "3"],
    "rust": lambda: [subject("now.rs"), "3"],
    "c++": lambda: [subject("chrono.cpp"), "3"],
    "musl": lambda: [subject("every_clock.c", compiler="musl-gcc")],
    "static": lambda: [subject("every_clock.c", "-static", "-s")],
    "python": lambda: [installed("python3"), "-c", PYTHON],
    "node": lambda: [installed("node"), "-e", "Date.now(); require('fs').readFile('file', () => {})"],
    "java": lambda: [installed("java"), "-version"],
}
SLOW = ("go", "python", "node", "java", "curl", "psql")


def ran_and_unpredicted(command):
    (target,) = vdsoscope.audit_programs(command[0]).targets
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    calls = vdsoscope.trace(command, all=True, **quiet).calls
    ran = {(call.kind, without_width(call.function)) for call in calls if call.kind != "syscall"}
    predicted = {(finding.kind, finding.name) for finding in target.findings}
    if "io_uring" in dict(predicted):  # which operations it submits is not in its code
        predicted |= {call for call in ran if call[0] == "io_uring"}
    return target, ran, ran - predicted


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if n in SLOW else n for n in COMMANDS])
def test_all_that_runs_was_predicted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("a\n")
    with socket.socket(socket.AF_UNIX) as silent_server:  # psql reads the clock while it waits for an answer
        silent_server.bind(".s.PGSQL.5432")
        silent_server.listen()
        _, ran, unpredicted = ran_and_unpredicted(COMMANDS[name]())
    assert ran
    assert unpredicted == set()


def test_what_a_scripts_commands_do_is_warned_of(tmp_path):
    (script := tmp_path / "script").write_text(f"#!/bin/sh\n{subject('every_clock.c')}\n")
    script.chmod(0o755)
    target, _, unpredicted = ran_and_unpredicted([script])
    assert ("vdso", "clock_getres") in unpredicted
    assert any("programs that it starts" in warning for warning in target.warnings)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("link", [(), ("-static", "-s")], ids=" ".join)
def test_only_a_program_that_can_run_other_code_is_warned_of(link):
    def warnings(*flags):
        return vdsoscope.audit_programs(subject("every_clock.c", *flags, *link)).targets[0].warnings

    assert warnings() == ()
    assert warnings("-DCALL=execl(name, name, NULL)") == (
        "it can also run code that this audit could not read: programs that it starts",
    )


def test_dlopen_is_warned_of_and_a_name_for_dlsym_is_found():
    call = '-DCALL=(long)dlsym(dlopen(name, RTLD_NOW), "clock_gettime")'
    (target,) = vdsoscope.audit_programs(subject("every_clock.c", "-include", "dlfcn.h", call)).targets
    assert [(f.kind, f.name, f.via) for f in target.findings] == [("vdso", "clock_gettime", "dlsym")]
    assert target.warnings == (
        "it can also run code that this audit could not read: libraries that it opens with dlopen",
    )
