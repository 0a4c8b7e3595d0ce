"""Help, aliases and repeats, which one class gives to every command."""

import json

import pytest

from tests.support import run
from vdsoscope.cli import COMMANDS


def sections(text):
    """The first word of each row, by heading."""
    blocks = (block.splitlines() for block in text.split("\n\n"))
    return {title: [row.split()[0] for row in rows if row[2] != " "] for title, *rows in blocks if title[0] != " "}


def test_every_command_stands_under_one_job():
    jobs = sections(run("--help").stdout)
    assert "doctor" in jobs["Check this machine's clock:"]
    assert sorted(name for names in jobs.values() for name in names if name[0] != "-") == sorted(COMMANDS)


def test_options_stand_under_their_job():
    assert sections(run("trace", "--help").stdout)["Add to each line of the log:"] == ["-t", "-r", "-T", "-k"]


def test_a_repeated_option_warns_and_json_stays_pure():
    done = run("maps", "-p", "0", "--pid=0", "--format", "text", "--format", "json", "--pid", "1", status=None)
    assert done.stderr.splitlines()[:2] == [
        "vdsoscope: warning: --pid 0 is ignored: only the last one, --pid 1, counts.",
        "vdsoscope: warning: --format text is ignored: only the last one, --format json, counts.",
    ]
    assert json.loads(run("maps", "--format", "json", "--format", "json").stdout)["schema"] == 1


@pytest.mark.slow
def test_a_format_that_a_command_lacks():
    assert "no format 'yaml'" in run("info", "--format", "yaml", status=2).stderr
    assert "ask for different formats" in run("info", "--format", "text", "--json", status=2).stderr


@pytest.mark.slow
def test_a_traced_commands_options_are_its_own():
    assert "warning" not in run("trace", "-c", "true", "-o", "a", "-o", "b").stderr


@pytest.mark.slow
def test_a_file_needs_no_flag_and_help_is_a_word_too(tmp_path):
    run("dump", cwd=tmp_path)
    for command in ("info", "symbols"):
        assert run(command, "vdso.so", cwd=tmp_path).stdout == run(command, "--file", "vdso.so", cwd=tmp_path).stdout
    assert "two files were given" in run("info", "a", "--file", "b", status=2).stderr
    assert run("help", "top").stdout == run("top", "--help").stdout
