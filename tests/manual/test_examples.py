"""Every example of the manual runs, and prints what its page shows."""

import os
import re
import sys
from pathlib import Path

import pytest

import vdsoscope
from tests.manual.pages import GUIDES, PAGES, README, commands_of, examples_of, name_of
from tests.manual.shape import is_shown_truly
from tests.manual.stage import CGROUP, PID, Stage
from tests.support import MACHINE, need, need_function_tracer, need_i386

INSTALLING = re.compile(r"^(\S*/)?(pipx|pip|uv|python3 -m (venv|pip)|git clone) .*\n?", re.M)
QUICK = [README, *(page for page in GUIDES if page.stem != "busiest-service")]  # that one watches for seconds
CLOCKSOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")


def run_script(stage, script):
    if "vdsoscope top " in script:
        need("perf")
    if "vdsoscope kernel-path " in script:
        need_function_tracer()
    if "--abi i386" in script:
        need_i386()
    if PID.search(script) or CGROUP in script:
        need("attach")
    return stage.run_script(INSTALLING.sub("", script))


def require_success(status, output):
    assert status == 0, output


def can_print_the_same(command):
    """The manual's output is from x86-64 with the TSC. Elsewhere the commands must only succeed."""
    if command.startswith("sudo ") and os.geteuid() != 0:
        return False
    return MACHINE == "x86_64" and CLOCKSOURCE.exists() and CLOCKSOURCE.read_text() == "tsc\n"


def run_python(stage, text):
    (stage.folder / "test_example.py").write_text(text)
    runner = ["-m", "pytest"] if "\ndef test_" in text else []
    return stage.run(sys.executable, *runner, "test_example.py")


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[] if page in QUICK else pytest.mark.slow) for page in PAGES if examples_of(page)],
    ids=name_of,
)
def test_examples(page, tmp_path):
    if any(re.search("doctor|--require", text) for _, text in examples_of(page)):
        need("fast-clock")
    with Stage(tmp_path) as stage:
        for language, text in examples_of(page):
            if language == "python":
                require_success(*run_python(stage, text))
            elif language == "sh":
                require_success(*run_script(stage, text))
            else:
                for command, shown in commands_of(text):
                    status, output = run_script(stage, command)
                    require_success(status, output)
                    if shown.strip() and can_print_the_same(command):
                        assert is_shown_truly(shown, output), f"$ {command}\n{output}"


def test_wheels_are_named_with_this_version():
    named = {version for page in PAGES for version in re.findall(r"vdsoscope-(\d[\d.]*)-", page.read_text())}
    assert named <= {vdsoscope.__version__}


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("Wrote 12 bytes\nin 0.5 s\nDone\n", True),
        ("...\nin 3 s\n...\n", True),
        ("Wrote 12 bytes\nDone\n", False),
        ("Wrote 12 bytes\nin 0.5 s\n", False),
        ("Saved 12 bytes\n...\n", False),
        ("...\nDone\n...\nin 3 s\n...\n", False),
    ],
)
def test_only_numbers_and_marked_cuts_may_differ(shown, is_true):
    assert is_shown_truly(shown, "Wrote 8,192 bytes\nin 1.25 s\nDone\n") == is_true
