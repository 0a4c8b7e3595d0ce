"""What every command owes its user."""

import dataclasses
import os
import re
import subprocess

import pytest

import vdsoscope
from tests.support import COMMAND, MACHINE, has, on_terminal, run, tool
from vdsoscope.cli import COMMANDS

REPORTS = [
    ("audit",),
    ("verify",),
    ("info",),
    ("symbols",),
    ("maps",),
    ("bench", "--quick", "--indirect"),
    ("diff", "live", "live"),
    ("vvar",),
    ("doctor",),
    ("trace", "-c", "true"),
    ("disasm", "clock_gettime"),
]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    text = run(command, "--help").stdout
    assert f"  vdsoscope {command}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.slow
@pytest.mark.parametrize("arguments", REPORTS, ids=" ".join)
def test_a_terminal_gets_colour_in_80_columns_and_a_pipe_none(arguments):
    shown = on_terminal(*arguments)
    assert "\x1b[" in shown
    assert max(map(len, re.sub(r"\x1b\[\d*[mK]", "", shown).splitlines())) <= 80
    assert "\x1b" not in run(*arguments).stdout


def test_no_color():
    assert "\x1b" not in on_terminal("symbols", NO_COLOR="1")


def test_version_and_completion():
    assert run("--version").stdout == f"vdsoscope {vdsoscope.__version__}\n"
    words = {"_VDSOSCOPE_COMPLETE": "complete_bash", "COMP_WORDS": "vdsoscope sym", "COMP_CWORD": "1"}
    assert run(env=os.environ | words).stdout.split() == ["symbols"]


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, "disasm"], stdout=writer, stderr=subprocess.PIPE).stderr == b""
    os.close(writer)


def test_a_closed_stdout():
    assert "stdout is closed" in run("dump", "-o", "-", preexec_fn=lambda: os.close(1), status=2).stderr


def test_a_full_disk():
    with open("/dev/full", "w") as full:
        assert "No space left" in run("symbols", stdout=full, status=2).stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("info", "--file", "/no/such"), "No such file"),
        (("info", "--file", "/"), "directory"),
        (("info", "--file", "/bin/sh"), "is a program"),
        (("info", "--file", "/dev/null"), "/dev/null"),
        (("info", "--abi", "x86-64"), "Did you mean x86_64"),
        (("info", "--pid", "1", "--file", "x"), "one of them"),
        (("dump", "-o", "/no/such/vdso.so"), "cannot write"),
        (("verify", "--witness", "timing"), "seccomp"),
    ],
)
def test_bad_input(arguments, words):
    assert words in run(*arguments, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("emulator", [("valgrind", "-q", "--tool=none"), (f"qemu-{MACHINE}",)], ids=lambda e: e[0])
def test_without_a_vdso(emulator):
    under = [tool(emulator[0]), *emulator[1:]]
    if has("vdso", under=under):
        pytest.skip(f"needs a {emulator[0]} that gives no vDSO")
    assert "[vdso]" not in run("maps", under=under).stdout
    assert "no vDSO" in run("symbols", under=under, status=3).stderr


@pytest.mark.slow
def test_the_api_returns_frozen_dataclasses():
    assert all(getattr(vdsoscope, name).__doc__ for name in vdsoscope.__all__)
    for name in ("dump", "info", "symbols", "disasm", "maps", "verify", "audit_machine", "vvar", "doctor"):
        result = getattr(vdsoscope, name)()
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)
