"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT
from vdsoscope.cli import COMMANDS

PAGES = sorted((ROOT / "docs").glob("*.md"))
EXAMPLES = [
    pytest.param(language, text, id=f"{page.stem}-{n}")
    for page in PAGES
    for n, (language, text) in enumerate(re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S))
]


@pytest.mark.parametrize(("language", "text"), EXAMPLES)
def test_an_example_runs(language, text, tmp_path, slow):
    if slow and "doctor" in text:
        pytest.skip("needs a machine that doctor finds healthy")
    prelude = f'set -e; vdsoscope() {{ "{sys.executable}" -m vdsoscope "$@"; }}\n'
    command = ["sh", "-c", prelude + text] if language == "sh" else [sys.executable, "-c", text]
    if "\ndef test_" in text:
        (tmp_path / "test_example.py").write_text(text)
        command = [sys.executable, "-m", "pytest"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )
    if done.returncode == 3 and "Yama" in done.stderr:
        pytest.skip("needs the right to ptrace a parent")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]


def test_every_command_has_a_page_and_every_page_is_listed():
    assert set(COMMANDS) <= {page.stem for page in PAGES}
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []
