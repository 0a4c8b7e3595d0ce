"""Every command has a man page, which says all that its `--help` does."""

import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.support import ROOT, tool
from vdsoscope.cli import COMMANDS, make_app

# Of the package's dependencies, the build has only those in pyproject.toml's build-system. It may have no helpers.
AS_IN_THE_BUILD = """
import runpy, sys
absent = "backports capstone dateutil inotify_simple lief lz4 matplotlib msgspec pycxxfilt symbolic yaml"
sys.modules.update(dict.fromkeys([*absent.split(), "vdsoscope._native"]))
runpy.run_module("native.man_pages", run_name="__main__")
"""
PAGES = {"vdsoscope.1": [], **{f"vdsoscope-{command}.1": [command] for command in COMMANDS}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("man")
    subprocess.run([sys.executable, "-c", AS_IN_THE_BUILD, path], cwd=ROOT, check=True)
    return path


def rendered(page):
    command = [tool("groff"), "-man", "-ww", "-Kutf8", "-Tutf8", "-P-cbou", page]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert done.stderr == ""
    return done.stdout


def test_there_is_a_page_for_each_command(folder):
    assert sorted(os.listdir(folder)) == sorted(PAGES)


def test_the_main_page_names_all_the_others(folder):
    assert re.findall(r"^ +vdsoscope-(\S+)\(1\)$", rendered(folder / "vdsoscope.1"), re.M) == list(COMMANDS)


@pytest.mark.parametrize("name", ["vdsoscope.1", "vdsoscope-trace.1", "vdsoscope-warp.1"])
def test_the_statuses_of_commands_that_run_a_program_are_given(folder, name):
    assert "125" in rendered(folder / name).partition("EXIT STATUS")[2]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_all_options_arguments_and_examples(folder, name):
    page = rendered(folder / name)
    help = CliRunner().invoke(make_app(*PAGES[name]), [*PAGES[name], "--help"], terminal_width=1000).output
    rows = re.findall(r"^  (\S.*?)  +(\S.*)", help, re.M)
    examples = re.findall(r"^    (\S.*)", help, re.M)
    assert ("-h, --help", "Show this message and exit.") in rows
    assert examples

    assert {"NAME", "SYNOPSIS", "DESCRIPTION", "OPTIONS", "EXAMPLES"} <= set(page.splitlines())
    for term, text in rows:
        term = f"vdsoscope-{term}(1)" if term in COMMANDS else term
        assert "".join((term + text).split()) in "".join(page.split())
    assert set(examples) <= {line.strip() for line in page.splitlines()}
    assert max(map(len, page.splitlines())) <= 80
