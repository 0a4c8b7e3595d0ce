"""Every way to read a clock agrees, in every process of the tree."""

import os
import sys
import time

import pytest

from fixtures import machine
from tests.commands.trace.watching import program
from tests.commands.warp.warping import DATE, DATE_SECONDS, SLACK, warp
from tests.support import need, subject, tool, without_privilege

DAY = 86400


def date_after(*arguments, **options):
    return int(warp(*arguments, **options).stdout)


def is_near_date(seconds, rate=1):
    return 0 <= int(seconds) - DATE_SECONDS < SLACK * rate


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [[], ["--freeze"], ["--rate", "1000"], ["--rate", "0.001"]], ids=str)
def test_the_vdso_and_the_syscalls_agree(abi, options):
    assert is_near_date(date_after("--at", DATE, *options, program("warped.c", abi), "agree"), 1000)


def test_the_vsyscall_page_agrees():
    if not machine.has_vsyscall_page():
        pytest.skip("needs the vsyscall page")
    assert is_near_date(date_after("--at", DATE, subject("warped.c"), "vsyscalls"))


@pytest.mark.parametrize(("offset", "seconds"), [("+31d", 31 * DAY), ("-1h30m", -5400)])
def test_an_offset_is_from_the_true_date(offset, seconds):
    before = int(time.time())
    assert before <= date_after("--offset", offset, "date", "+%s") - seconds <= time.time()


def test_a_frozen_date_stands_still_while_the_monotonic_clock_goes_on():
    script = "import time; t = time.monotonic(); time.sleep(0.05); print(time.time_ns(), time.monotonic() - t >= 0.05)"
    assert warp("--at", "@1234.5", "--freeze", sys.executable, "-c", script).stdout == "1234500000000 True\n"


def test_a_shift_leaves_the_monotonic_clock_true():
    before = time.monotonic()
    inside = float(warp("--at", DATE, sys.executable, "-c", "import time; print(time.monotonic())").stdout)
    assert before < inside < time.monotonic()


def test_cpu_time_stays_true():
    warp("--rate", 1000, subject("warped.c"), "cpu-time")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [[], ["--rate", "100"]], ids=str)
def test_no_true_time_leaks_and_no_clock_goes_back_in_a_storm_of_signals(abi, options):
    warp("--at", DATE, *options, program("warped.c", abi), "storm", 500)


@pytest.mark.mostly_slow
def test_a_read_that_faults_and_is_repaired_is_warped(abi):
    assert is_near_date(date_after("--at", DATE, program("warped.c", abi), "fault"))


def test_a_32_bit_program_overflows_as_on_a_real_machine():
    assert date_after("--at", "@2147483648", subject("warped.c", "-m32"), "overflow") >= 2**31


def test_the_last_date_is_where_the_clock_stops():
    script = "import time; time.sleep(3000); print(time.time_ns() >= 9214646400 * 10**9)"
    assert warp("--at", "2261-12-31T23:59:59Z", "--rate", 10000, sys.executable, "-c", script).stdout == "True\n"


def test_one_clock_holds_through_fork_exec_an_empty_environment_and_a_daemon(tmp_path):
    script = f"date +%s; env -i {tool('date')} +%s; setsid -f sh -c 'sleep 0.2; date +%s > late' > /dev/null"
    dates = warp("--at", DATE, "sh", "-c", script, cwd=tmp_path).stdout.split()
    assert [is_near_date(each) for each in (*dates, (tmp_path / "late").read_text())] == [True] * 3


def test_it_needs_no_privilege_and_no_dumpable_process():
    seconds = date_after("--at", DATE, "--rate", 5000, subject("warped.c"), "undumpable", under=without_privilege())
    assert is_near_date(seconds - 600, 5000)


@pytest.mark.mostly_slow
def test_setting_the_clock_acts_on_the_warp_or_fails(abi):
    """As an ordinary user. The guests try this as root."""
    assert is_near_date(date_after("--at", DATE, program("warped.c", abi), "set", under=without_privilege()))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [[], ["--freeze"]], ids=str)
def test_files_show_warped_stamps_and_keep_true_ones(abi, options, tmp_path):
    (tmp_path / "before").touch()
    warp("--at", DATE, "--files", *options, program("warped.c", abi), "files", cwd=tmp_path)
    assert (tmp_path / "before").stat().st_mtime <= (tmp_path / "stamped").stat().st_mtime <= time.time()


@pytest.mark.parametrize("options", [[], ["--files"]], ids=str)
def test_only_files_that_change_under_that_option_are_warped(options, tmp_path):
    (tmp_path / "old").touch()
    os.utime(tmp_path / "old", (1000, 1000))
    script = "touch new; touch -d @4000000000 future; stat -c %Y old future new"
    old, future, new = warp("--at", DATE, *options, "sh", "-c", script, cwd=tmp_path).stdout.split()
    assert (old, future, is_near_date(new)) == ("1000", "4000000000", bool(options))


def test_a_polled_ring_ends_the_run():
    need("io_uring")
    done = warp("--rate", 2, subject("warped.c"), "polled", status=125)
    assert (done.stdout, "polled io_uring" in done.stderr) == ("", True)
