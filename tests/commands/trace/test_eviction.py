"""Signals and faults that meet a thread where it is hard to take out of the hook."""

import signal

import pytest

from tests.commands.trace.watching import launched, untraced
from tests.support import counted, subject, without_privilege, x86_only

GETRANDOM = "a vDSO that exports getrandom"


@pytest.fixture
def cramped():
    return subject("cramped.c", "-Wl,-z,now")


@pytest.fixture
def struck():
    return subject("struck.c", "-Wl,-z,now")


def reasons(summary):
    return [each["reason"] for each in summary["not_watched"] if each["pid"] is not None]


def test_a_thread_is_not_moved_to_its_neighbours_stack(cramped):
    seen = launched("caller", cramped, "neighbours")
    assert seen.vdso_calls == int(seen.stdout) > 0


def test_calls_return_and_count_when_the_hook_runs_into_a_guard_page(cramped):
    seen = launched("log", cramped, "guard")
    made = int(seen.stdout)
    assert seen.summary["total"] == made > 0
    assert [(call["clock"], call["unfinished"]) for call in seen.records] == [("CLOCK_MONOTONIC", False)] * made


@x86_only
def test_code_mapped_where_the_vdso_was_is_left_alone(struck):
    assert untraced(struck, "replaced", needs="a vDSO that can be unmapped").returncode == 0
    summary = launched("count", struck, "replaced").summary
    assert (summary["total"], reasons(summary)) == (0, [])


def test_a_call_that_sigterm_ends_is_logged_as_unfinished(struck):
    assert untraced(struck, "terminated", needs=GETRANDOM).returncode == -signal.SIGTERM
    last = launched("log", struck, "terminated", status=-signal.SIGTERM).records[-1]
    assert (last["function"], last["result"], last["unfinished"]) == ("getrandom", None, True)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", ["log", "caller"])
def test_long_getrandom_calls_under_a_profiler_count_once_and_unwind_as_untraced(struck, mode):
    assert untraced(struck, "random", needs=GETRANDOM).returncode == 0
    seen = launched(mode, struck, "random")
    assert seen.vdso_calls == int(seen.stdout)
    assert seen.summary["complete"] is True


@x86_only
def test_a_program_can_step_through_its_own_call(struck):
    assert launched("log", struck, "stepping").vdso_calls == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize("scenario", ["undumpable", "stale"])
def test_a_handler_on_top_of_the_hook_does_no_harm_and_is_reported(struck, scenario):
    data = counted("--by", "caller", struck, scenario, under=without_privilege())
    assert int(data["stdout"]) > 0
    assert data["complete"] is False
    assert any("handler interrupted the hook" in reason for reason in reasons(data))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [(), ("--by", "caller")], ids=["count", "caller"])
def test_a_handler_never_runs_on_the_hooks_stack_though_memory_cannot_be_read(struck, options):
    data = counted(*options, struck, "off-stack", under=without_privilege())
    assert (data["exit_status"], data["total"]) == (0, int(data["stdout"]))


def test_a_refused_executable_mapping_is_put_down_to_execmem(cramped):
    assert untraced(cramped, "execmem", "true", needs="seccomp filters").returncode == 0
    data = counted("--force-hook", cramped, "execmem", cramped, "guard", under=without_privilege())
    assert int(data["stdout"]) > 0
    assert data["complete"] is False
    (reason,) = reasons(data)
    assert "execmem" in reason
