"""What a terminal gets of a benchmark, whose figures are made up here."""

import io
from dataclasses import replace

from vdsoscope.commands.bench import saved
from vdsoscope.commands.bench.results import Benchmark, BenchmarkMachine, Cost
from vdsoscope.host.mitigations import Mitigation
from vdsoscope.host.timing.cases import MECHANISMS, cases
from vdsoscope.render.bench.text import label, show_bench
from vdsoscope.render.screen import Screen

NS = {"vdso": 25.0, "syscall getpid": 300.0}


def benchmark(changes=(), only=MECHANISMS):
    """`changes` has the fields to replace in a row, by its label."""
    rows = [Cost(c.mechanism, c.call, c.abi, c.batch, 400.0, 0.01, 1.0, None, 16.0) for c in cases()]
    rows = [replace(row, ns=NS.get(label(row), row.ns)) for row in rows if row.mechanism in only]
    rows = [replace(row, **dict(changes).get(label(row), {})) for row in rows]
    machine = BenchmarkMachine("A CPU", "6.1", "tsc", None, True, "xonly", "")
    return Benchmark(tuple(rows), (Mitigation("PTI", "switches page tables", ""),), machine, 0, 9, False, None)


def text_of(result, is_short=True):
    screen = Screen(text := io.StringIO())
    screen.width, screen.is_short = 80, is_short
    show_bench(screen, result)
    return text.getvalue()


def test_the_answer_comes_first_and_fits_on_a_screen():
    short, whole = text_of(benchmark()), text_of(benchmark(), is_short=False)
    for text in (short, whole):
        assert text.startswith("gettimeofday takes 25.0 ns through the vDSO and 400 ns as a syscall.\n")
        assert "kernel takes about 300 ns" in text and "PTI" in text
        assert "noisy" not in text and "Next, to" not in text
    assert len(short.splitlines()) <= 18
    assert "Add -v" in short and "Add -v" not in whole
    assert "sud-trap" in whole and "sud-trap" not in short


def test_a_failure_or_noise_in_a_row_that_is_left_out_is_still_reported():
    failed = {"ns": None, "spread": None, "reason": "it is broken"}
    short = text_of(benchmark({"sud-trap": failed, "libc": {"spread": 0.5}}))
    assert "sud-trap: it is broken" in short
    assert "figures that -v shows is noisy, with a spread over 15%" in short
    assert "too noisy" in text_of(replace(benchmark(), noisy=True))


def test_a_clock_that_always_fails_takes_one_line():
    def failing(*mechanisms):
        calls = [(name, f"{name} {call}:TAI") for name in mechanisms for call in ("clock_gettime", "clock_getres")]
        reasons = {row: "it fails" + " with -EINVAL" * (name != "libc") for name, row in calls}
        return text_of(benchmark({row: {"ns": None, "reason": reason} for row, reason in reasons.items()}))

    assert "Cannot run here\n  TAI: it fails with -EINVAL\n\n" in failing("vdso", "libc", "syscall")
    assert "  vdso clock_gettime:TAI, vdso clock_getres:TAI: it fails" in failing("vdso")


def test_a_chosen_mechanism_is_shown():
    assert "\nsud-trap " in text_of(benchmark(only=["sud-trap"]))


def test_a_vdso_that_saves_nothing_leads_to_doctor():
    short = text_of(benchmark({"vdso": {"ns": 410.0}}))
    assert "probably falls back" in short
    assert short.endswith("  vdsoscope doctor\n")


def test_a_comparison_has_every_row_that_changed():
    then = benchmark({"sud-trap": {"ns": 100.0}, "sud-allow": {"ns": None}, "libc": {"ns": 390.0}})
    earlier = saved.Saved({(c.mechanism, c.call, c.abi, c.batch): c.ns for c in then.results}, {})
    result = replace(benchmark(), comparison=saved.compare(benchmark(), earlier))
    short = text_of(result)
    assert "sud-trap" in short and "sud-allow" in short and "other rows changed by 15% or less" in short
    assert "libc" not in short and "libc gettimeofday" in text_of(result, is_short=False)
