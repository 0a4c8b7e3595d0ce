"""Why a clock is slow. The log lines are spelt as Linux prints them, from 5.10 on."""

import pytest

from vdsoscope.commands.doctor.causes import Clues, explain
from vdsoscope.host.clocksource import Clocksource

STEADY = "tsc constant_tsc nonstop_tsc"
WATCHDOG = (
    "clocksource: timekeeping watchdog on CPU3: Marking clocksource '{}' as unstable because the skew is too large:"
)
BOOT = "Linux version 6.12.0"


def explained(current, available="", lines=(), flags=STEADY, stable=None, arguments=""):
    log = None if lines is None else "".join(f"<6>[    0.100000] {line}\n" for line in lines)
    words = {word.partition("=")[0]: word for word in arguments.split()}
    source = Clocksource(current, (*available.split(), current))
    return explain(Clues(source, words, log, set(flags.split()), stable))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (WATCHDOG.format("tsc"), "stopped using it"),
        (WATCHDOG.format("tsc-early"), "stopped using it"),
        ("clocksource: Marking clocksource tsc unstable due to frequency skew", "stopped using it"),
        ("clocksource: Marking clocksource tsc unstable due to inter CPU skew", "stopped using it"),
        ("tsc: Marking TSC unstable due to clocksource watchdog", "stopped using it"),
        ("tsc: Marking TSC unstable due to boot parameter", "boot argument"),
        ("tsc: Marking TSC unstable due to boot parameter notsc", "boot argument"),
        ("tsc: Marking TSC unstable due to running on Hyper-V", "Hyper-V"),
        ("tsc: Marking TSC unstable due to TSCs unsynchronized", "not synchronised"),
        ("tsc: Marking TSC unstable due to check_tsc_sync_source failed", "not synchronised"),
        ("tsc: Marking TSC unstable due to TSC halt in AMD C1E", "stops when idle"),
        ("tsc: Marking TSC unstable due to cpufreq changes on SMP", "changes rate"),
        ("tsc: Marking TSC unstable due to could not calculate TSC khz", "find the rate"),
    ],
)
def test_a_counter_that_the_kernel_distrusts(line, cause):
    found, evidence, remedy = explained("hpet", "tsc", [BOOT, line])
    assert cause in found
    assert evidence[-1] == f"[    0.100000] {line}"
    assert "echo tsc" not in remedy


@pytest.mark.parametrize("scope", ["global", "local"])
@pytest.mark.parametrize(
    "erratum",
    ["Freescale erratum a005858", "HiSilicon erratum 161010101", "ARM erratum 858921", "Allwinner erratum UNKNOWN1"],
)
def test_a_timer_erratum(scope, erratum):
    line = f"arch_timer: Enabling {scope} workaround for {erratum}"
    cause, evidence, _ = explained("arch_sys_counter", lines=[line], arguments="clocksource=arch_sys_counter")
    assert (f"({erratum})" in cause, line in evidence[-1]) == (True, True)


@pytest.mark.parametrize(
    ("current", "line"),
    [
        ("arch_sys_counter", "arch_timer: Enabling local workaround for ARM erratum 1418040"),  # 32-bit only
        ("acpi_pm", WATCHDOG.format("hpet")),
        ("hpet", "clocksource: wd-tsc-wd read-back delay of 124876ns, clock-skew test skipped!"),
    ],
)
def test_a_line_that_explains_nothing(current, line):
    assert explained(current, lines=[BOOT, line])[0] == "the cause is not known"


@pytest.mark.parametrize(
    ("clues", "cause", "advised"),
    [
        ({"current": "hpet", "available": "tsc"}, "after boot", "tsc"),
        ({"current": "hpet", "available": "tsc", "arguments": "clocksource=hpet"}, "with clocksource=hpet", "tsc"),
        ({"current": "hpet", "arguments": "tsc=unstable"}, "with tsc=unstable", None),
        ({"current": "kvm-clock", "available": "tsc", "stable": False}, "stable clock", "tsc"),
        ({"current": "kvm-clock", "stable": False, "arguments": "clocksource=kvm-clock"}, "stable clock", None),
        ({"current": "hpet", "available": "kvm-clock", "stable": False, "flags": "tsc"}, "change rate", None),
        ({"current": "xen", "lines": None, "stable": False}, "stable clock", None),
        ({"current": "xen", "lines": ["xen: VDSO_CLOCKMODE_PVCLOCK not supported (tsc unstable)"]}, "stable", None),
        ({"current": "xen", "lines": ["xen: VDSO_CLOCKMODE_PVCLOCK not supported (err -38)"]}, "not publish", None),
        ({"current": "hyperv_clocksource_msr"}, "no clock page", None),
    ],
)
def test_a_clocksource(clues, cause, advised):
    found, _, remedy = explained(**clues)
    assert cause in found
    assert (remedy.partition("echo ")[2].partition(" ")[0] or None) == advised


@pytest.mark.parametrize(("lines", "limit"), [(None, "not readable"), (["eth0: link up"], "no longer reaches back")])
def test_a_log_that_cannot_tell_is_named(lines, limit):
    cause, evidence, _ = explained("hpet", lines=lines)
    assert (cause, limit in evidence[-1]) == ("the cause is not known", True)
