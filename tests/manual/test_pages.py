"""The manual's links lead somewhere, and nothing is left out of it."""

import re

import pytest

from tests.manual.pages import BLOCK, PAGES, README, RUNNABLE, name_of
from tests.support import ROOT
from vdsoscope.cli import COMMANDS

LINK = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file()
        assert not anchor or anchor in anchors_of(target)


def test_every_command_has_a_heading():
    assert set(COMMANDS) <= {anchor for page in PAGES for anchor in anchors_of(page)}


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {ROOT / path for path, _ in LINK.findall(README.read_text())} == {README}


def test_no_example_hides_in_a_block_that_is_not_run():
    for page in PAGES:
        for language, text in BLOCK.findall(page.read_text()):
            assert language in RUNNABLE or not re.search(r"^(\$|vdsoscope) ", text, re.M), page


def test_the_picture_is_small():
    assert (ROOT / "docs" / "report.png").stat().st_size < 200_000
