"""Callers on a terminal."""

import io
import re
from dataclasses import replace

import pytest

from tests.render.counts import count_of, native, python, row
from vdsoscope import Caller
from vdsoscope.render.screen import Screen
from vdsoscope.render.trace.rows import skip_hint
from vdsoscope.render.trace.shortening import shortened, width_of
from vdsoscope.render.trace.table import show_counts

CXX = "store::cache::Shard<std::pair<int, std::vector<char> >, 16ul>::evict_expired(std::chrono::seconds, bool) const"


def table(count, width=80, by=("caller",), is_verbose=False):
    screen = Screen(io.StringIO())
    screen.width, screen.is_short = width, bool(width) and not is_verbose
    show_counts(screen, count, by)
    return screen.stream.getvalue().splitlines()[:-1]


@pytest.mark.parametrize(
    ("name", "room", "short"),
    [
        (CXX, 200, CXX),
        (CXX, 80, "store::cache::Shard<std::pair<int, std::vector<char> >, 16ul>::evict_expired"),
        (CXX, 40, "store::cache::Shard<…>::evict_expired"),
        (CXX, 25, "…Shard<…>::evict_expired"),
        (CXX, 15, "…evict_expired"),
        ("(anonymous namespace)::Timer::operator()(long)", 20, "Timer::operator()"),
        ("app::operator<<(std::ostream&, Stamp<int>)", 20, "app::operator<<"),
        ("github.com/example/server/pool.(*Conn).touch", 20, "…pool.(*Conn).touch"),
        ("org.example.billing.Invoice.stamp", 20, "…Invoice.stamp"),
        ("handle_" + "x" * 50 + "_request", 16, "handle_…_request"),
        ("时" * 30, 9, "时时…时时"),
    ],
)
def test_names_lose_what_tells_least(name, room, short):
    assert shortened(name, room) == short


def test_the_heaviest_come_first_and_the_tail_is_summed():
    count = count_of(*(row(n * 1000, python(f"step_{n}", n)) for n in range(1, 31)))
    head, *rows, tail, remedy = table(count)
    assert head.split() == ["calls", "share", "CPU", "function", "caller"]
    assert re.fullmatch(r"30,000 +6.5% +<0.1% +clock_gettime CLOCK_MONOTONIC +step_30 at app.py:30", rows[0])
    assert (len(rows), tail.split()[0], tail.endswith("10 more rows"), "-v" in remedy) == (
        20,
        "55,000",
        True,
        True,
    )
    assert len(table(count, width=None)) == len(table(count, width=200, is_verbose=True)) == 31


@pytest.mark.parametrize("width", [40, 60, 80, 120])
@pytest.mark.parametrize("by", [["caller"], ["process", "thread", "caller"]], ids=" ".join)
def test_long_names_fit_and_keep_their_line(width, by):
    owner = {"pid": 1234567, "tid": 1234568, "program": "a-long-program", "thread": "a-longer-thread"}
    callers = native(CXX, "/src/" + "long_" * 20 + ".cpp", 1234), python("时" * 70, 56), native("\x1b[2J" * 30)
    lines = table(count_of(*(row(10**9, caller, **owner) for caller in callers)), width, by)
    text = "\n".join(lines)
    assert ("expired at" in text, ":1234" in text, ":56" in text, "\x1b" in text) == (True, True, True, False)
    assert max(map(width_of, lines)) <= width or len(by) > 1 > width - 80


def test_a_pipe_gets_names_in_full():
    assert table(count_of(row(1, native(CXX, "/src/shard.h", 9))), None)[1].endswith(f"{CXX} at shard.h:9")


def test_files_of_one_name_are_not_merged_and_a_line_may_be_unknown():
    java = Caller("App.tick", None, None, language="java")
    callers = python("f", 1, "/a/util.py"), python("f", 1, "/b/util.py"), python("g", None, "/log/__init__.py"), java
    places = [line.rpartition("  ")[2] for line in table(count_of(*(row(1, each) for each in callers)))[1:]]
    assert places == ["f at util.py:1", "f at util.py:1", "g at log/__init__.py", "App.tick"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("now_us", "now_us"),
        ("uv__hrtime", "uv__hrtime"),
        ("util::Clock::nowMicros(bool)", "util::Clock::nowMicros"),
        ("main.(*Clock).Now", "'main.([*]Clock).Now'"),
        ("check_timeouts", None),
        ("get_current", None),
        ("Clock.repaint", None),
    ],
)
def test_only_what_looks_like_a_wrapper_gets_the_hint(name, pattern):
    hint = skip_hint(count_of(row(9, native(name)), row(1, native("now"))))
    assert (hint and re.search(r"--skip (\S+)", hint)[1]) == pattern


@pytest.mark.parametrize("file", ["node:internal/timers", "node:internal/process/task_queues", "node:events"])
@pytest.mark.parametrize("width", [None, 80, 50])
def test_a_module_of_node_does_not_look_like_the_users_file(file, width):
    caller = Caller("run", None, None, file, 7, "javascript")
    shown = table(count_of(row(1, caller)), width)[-1].partition(" at ")[2]
    assert (shown.startswith("node:"), shown.endswith("s:7")) == (True, True)
    assert shown == f"{file}:7" or width == 50


def test_a_caller_in_a_system_header_gets_a_hint():
    waiting = Caller("wait_for", "/bin/app", 1, "/usr/include/c++/12/condition_variable", 163, inlined=True)
    assert "--skip '/usr/include/*'" in skip_hint(count_of(row(9, waiting), row(1, native("main"))))


def test_a_rare_caller_is_shown_if_its_calls_are_costly_or_enter_the_kernel():
    minor = [row(100, python(f"minor{n}")) for n in range(15)]
    costly = row(50, python("costly"), cost_ns=10**6)
    in_kernel = replace(row(1, python("in_kernel")), fell_back=1)
    text = "\n".join(table(count_of(row(10**6, python("hot")), *minor, costly, in_kernel)))
    assert ("costly" in text, "in_kernel" in text, "6 more rows" in text) == (True, True, True)
