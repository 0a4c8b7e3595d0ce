"""The manual's pages, and the examples in them."""

import re

from tests.support import ROOT

README = ROOT / "README.md"
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
PAGES = [README, *GUIDES, *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
RUNNABLE = ("sh", "console", "python")


def name_of(page):
    return str(page.relative_to(ROOT))


def examples_of(page):
    return [(language, text) for language, text in BLOCK.findall(page.read_text()) if language in RUNNABLE]


def commands_of(console):
    """Each command of a console block, with the output that is shown under it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", console, re.M)
