"""What the page says first, and how it tells programs and unattributed calls apart."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.render.counts import count_of, native, row
from tests.support import run, subject
from vdsoscope import Caller

MAIN, TICK = native("main"), native("tick")


def cells(page, table, column):
    return page.texts(f"#{table} td:nth-child({page.texts(f'#{table} th').index(column) + 1})")


@pytest.mark.slow
def test_a_shell_that_runs_two_programs(page, tmp_path):
    for name in ("first", "second"):
        shutil.copy(subject("branching.c"), tmp_path / name)
    script = f"{tmp_path}/first 8; {tmp_path}/second 3; {tmp_path}/first 4"
    run("trace", "--format", "html", "-o", page.path, "sh", "-c", script)
    page.open()
    assert re.search("These processes spend .* of their CPU time on 15 clock reads", page.one("#verdict").text)
    assert (cells(page, "programs", "Program"), cells(page, "programs", "Calls")) == (["first", "second"], ["12", "3"])
    assert (cells(page, "callers", "Program"), cells(page, "callers", "Calls")) == (["first", "second"], ["12", "3"])
    assert (page.share("first"), page.share("second")) == (0.8, 0.2)
    page.activate(page.one("#callers tr:nth-child(2) .name"))
    assert page.one("#matched").text == "Matched: 20.0%, 3 calls"


def test_one_program_is_not_named_in_every_row(page):
    page.open(count_of(row(5, MAIN, executable="/bin/one"), row(4, TICK, executable="/bin/one")))
    assert "Program" not in page.texts("th")
    assert page.texts(".frame.owner") == ["all calls"]


def test_many_programs_are_summed_and_namesakes_stay_apart(page):
    page.open(count_of(*(row(100 - n, MAIN, executable=f"/opt/{n}/java") for n in range(15))))
    assert cells(page, "programs", "Program") == [*(f"/opt/{n}/java" for n in range(12)), "3 more programs"]
    assert cells(page, "programs", "Calls")[-1] == str(88 + 87 + 86)
    assert len(page.texts(".frame.owner")) == 1 + 15


def test_a_programs_name_stays_text(page):
    name = '"><img src=x>'
    page.open(count_of(row(5, MAIN, executable=f"/bin/{name}"), row(4, MAIN, executable="/bin/two")))
    assert cells(page, "programs", "Program") == page.texts(".frame.owner")[1:] == [name, "two"]
    assert page.one("td.program span").get_attribute("title") == f"/bin/{name}"


def test_unattributed_calls_have_a_row_in_sight(page):
    lost = Caller(None, None, None)
    inside_libc = replace(row(2, lost, native("clock_gettime")), caller=lost)
    page.open(count_of(*(row(50, MAIN, native(f"f{n}")) for n in range(20)), row(3, lost), inside_libc))
    assert cells(page, "callers", "Caller")[-2:] == ["[unattributed] ", "Show 8 more rows"]
    assert cells(page, "callers", "Calls")[-2:] == ["5", "400"]
    page.activate(page.one(".name.unknown"))
    assert (page.one("#matched").text, page.one(".cursor").text) == ("Matched: 0.5%, 5 calls", "[unattributed]")


@pytest.mark.parametrize(("calls", "gain"), [(300_000, "Nothing to gain:"), (10**7, "Worth reducing:")])
def test_the_page_leads_with_the_verdict(page, calls, gain):
    page.resize(390, 844, has_touch=True)
    page.open(count_of(row(calls, MAIN)))
    assert page.one("main").text.splitlines()[0] == gain
    assert page.is_in_view(page.one("#verdict"))


def test_a_filter_that_matches_nothing_is_named(page):
    run("trace", "--format", "html", "-e", "getcpu", "-o", page.path, "date")
    page.open()
    assert page.one("#verdict").text == "No call matched the filter -e getcpu."
    assert page.one("main").text.count("No call") == 1


@pytest.mark.slow
def test_a_filter_that_matches_is_named_too(page):
    run("trace", "--format", "html", "-e", "monotonic", "-e", "time", "-o", page.path, subject("branching.c"), 2)
    page.open()
    assert "only -e monotonic -e time" in page.one("header").text
