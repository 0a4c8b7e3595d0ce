"""A terminal gets a trace's routine remarks in one line, and every problem in full."""

import io

import pytest

from tests.render.counts import count_of, python, row
from tests.support import on_terminal, run
from vdsoscope import Gap
from vdsoscope.render.screen import Screen
from vdsoscope.render.trace.endings import show_trace

ROUTINE = ("CPU if slow clock", "Time: ", "Costs: ", "Watched: ", "Not watched: ")


def shown(*arguments):
    return on_terminal("trace", *arguments, NO_COLOR="1").splitlines()


@pytest.mark.mostly_slow
def test_a_count_is_short_and_still_gives_its_limits():
    lines = shown("-c", "date")
    assert len(lines) <= 12
    assert lines[-1] == "CPU shares are estimates. Add --all to trace syscalls too. -v shows more."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "last"),
    [
        ((), "Add --all to trace syscalls too. -v shows more."),
        (("--all", "-c"), "CPU shares are estimates. -v shows more."),
    ],
)
def test_the_line_says_only_what_applies(options, last):
    assert last in shown(*options, "date")


@pytest.mark.slow
def test_a_log_ends_in_three_lines():
    assert shown("date")[-3] == "+++ exited with 0 +++"


@pytest.mark.slow
def test_a_pipe_and_verbose_get_everything():
    for text in ("\n".join(shown("-v", "-c", "date")), run("trace", "-c", "date").stderr):
        assert [words for words in ROUTINE if words not in text] == []
        assert "-v shows" not in text


@pytest.mark.parametrize(
    ("limit", "first"),
    [
        (9, "Within the limit: 9 calls, and --max-calls allows 9."),
        (8, "Failed: 9 calls, but --max-calls allows 8."),
    ],
)
def test_a_count_with_a_limit_opens_with_the_result_of_that_check(limit, first):
    show_trace(Screen(text := io.StringIO()), count_of(row(9, python("main")), max_calls=limit))
    assert text.getvalue().splitlines()[0] == first
    assert text.getvalue().count("--max-calls") == 1


def test_gaps_notes_and_a_failed_limit_are_never_left_out():
    screen = Screen(text := io.StringIO())
    screen.width, screen.is_short = 80, True
    gaps = (Gap("worker", "not hooked", "Run with sudo."),)
    show_trace(screen, count_of(row(9, python("main")), gaps=gaps, notes=("A note.",), max_calls=1))
    for words in ("Incomplete:  worker: not hooked. Run with sudo.", "Note:        A note.", "Failed: 9 calls"):
        assert words in text.getvalue()
    assert [words for words in ROUTINE if words in text.getvalue()] == []
