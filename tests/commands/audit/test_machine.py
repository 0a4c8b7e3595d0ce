import vdsoscope
from tests.support import has, report, terminal_lines, x86_only


def test_the_vdso_rows_are_verifys():
    data, calls = report("audit"), vdsoscope.verify().calls
    assert data["mode"] == "machine"
    for key, verdict in (("hidden", "user-space"), ("visible", "kernel")):
        rows = [(row["name"], row["clock"]) for row in data[key] if row["kind"] == "vdso"]
        assert rows == [(c.function, c.clock) for c in calls if c.verdict == verdict] != []


@x86_only
def test_trials_agree_with_the_kernels_own_account():
    hidden = {(row["kind"], row["name"]) for row in report("audit")["hidden"]}
    with open("/proc/cpuinfo") as cpuinfo, open("/proc/self/maps") as maps:
        flags = next(line for line in cpuinfo if line.startswith("flags")).split()
        assert (("vsyscall", "time") in hidden) == ("[vsyscall]" in maps.read())
    assert {("instruction", name) for name in ("rdtscp", "rdrand", "rdpid") if name in flags} <= hidden


def test_a_terminal_gets_only_the_clocks_that_exist():
    short, whole = terminal_lines("audit"), terminal_lines("audit", "-v")
    assert ["99" in " ".join(lines).split() for lines in (short, whole)] == [False, True]
    assert "PROCESS_CPUTIME_ID" in "".join(short)
    assert short[-1] == "-v also shows invalid clock ids." or not has("fast-clock")
    assert len(short) <= 20 or vdsoscope.audit_machine().unavailable or not has("fast-clock")
