"""The libc that a program really has decides what its clock calls come to."""

import shutil

import pytest

import vdsoscope
from fixtures import machine
from tests.support import ROOT, run, subject, x86_only
from vdsoscope.programs.libc import CLOCK_SYSCALLS, without_width
from vdsoscope.programs.libc_routes import Routes

pytestmark = x86_only
ALL = "clock_gettime clock_getres gettimeofday time getcpu"
BUT_GETCPU = "clock_gettime clock_getres gettimeofday time"
WITH_RSEQ = {"vdso": BUT_GETCPU, "rseq": "sched_getcpu"}
BEFORE_GETRES = {"vdso": "clock_gettime gettimeofday time getcpu", "syscall": "clock_getres"}
DYNAMIC = {
    "2.12": {"vdso": "clock_gettime gettimeofday", "vsyscall": "time getcpu", "syscall": "clock_getres"},
    "2.17": BEFORE_GETRES,
    "2.28": BEFORE_GETRES,
    "2.34": WITH_RSEQ,  # Red Hat's has 2.35's rseq
}
STATIC = {
    "2.12": {"vsyscall": "gettimeofday time getcpu", "syscall": "clock_gettime clock_getres"},
    "2.17": {"syscall": ALL},
    "2.28": {"syscall": ALL},
    "2.34": WITH_RSEQ,
}


def sysroot(version):
    path = ROOT / f".cache/conda/glibc-{version}/x86_64-conda-linux-gnu/sysroot"
    return path if path.exists() else pytest.skip(f"needs conda-forge's glibc {version}: see .ci/run")


def linked(version, *flags):
    top = sysroot(version)
    folders = (f"--sysroot={top}", f"-B{top}/usr/lib64", f"-L{top}/usr/lib64", f"-L{top}/lib64")
    return subject("every_clock.c", "-no-pie", *folders, *flags, "-lrt")


def own_loader(version):
    folder = sysroot(version) / "lib64"
    return f"-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{folder}"


def audit(path, **options):
    (target,) = vdsoscope.audit_programs(path, **options).targets
    return target


def found(path, **options):
    return {(finding.kind, finding.name) for finding in audit(path, **options).findings}


def pairs(table):
    return {(kind, name) for kind, names in table.items() for name in names.split()}


def traced(path):
    """The clock calls that it really makes. An rseq read is no call."""
    calls = vdsoscope.trace([path], all=True).calls
    return {(call.kind, without_width(call.function)) for call in calls if call.function in CLOCK_SYSCALLS}


def but_rseq(findings):
    return {(kind, name) for kind, name in findings if kind != "rseq"}


@pytest.mark.slow
@pytest.mark.parametrize("version", STATIC)
@pytest.mark.parametrize("strip", [(), ("-s",)], ids=["symbols", "stripped"])
def test_a_static_glibc(version, strip):
    assert found(linked(version, "-static", *strip)) == pairs(STATIC[version])
    assert found(linked(version, "-static", "-DCALL=0", *strip)) == set()


@pytest.mark.parametrize("version", DYNAMIC)
def test_a_shared_glibc(version):
    target = audit(linked(version, own_loader(version)))
    assert {(finding.kind, finding.name) for finding in target.findings} == pairs(DYNAMIC[version])
    assert target.runtime == f"glibc {version}"


@pytest.mark.parametrize("version", DYNAMIC)
def test_those_are_the_calls_that_run(version):
    if version == "2.12" and not machine.has_vsyscall_page():
        pytest.skip("needs the vsyscall page")
    assert traced(linked(version, "-static")) == but_rseq(pairs(STATIC[version]))
    assert traced(linked(version, own_loader(version))) == but_rseq(pairs(DYNAMIC[version]))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("compiler", "width"), [("cc", ()), ("cc", ("-m32",)), ("musl-gcc", ())])
@pytest.mark.parametrize("link", [(), ("-static",), ("-static", "-s")], ids=" ".join)
def test_this_machines_libcs(compiler, width, link):
    path = subject("every_clock.c", *width, *link, compiler=compiler)
    assert but_rseq(found(path)) == traced(path)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("call", ["mkstemp(name)", "clock()"])
@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
@pytest.mark.parametrize("link", [(), ("-static",), ("-static", "-s")], ids=" ".join)
def test_a_clock_that_libc_reads_along_the_way(call, compiler, link):
    assert found(subject("every_clock.c", f"-DCALL={call}", *link, compiler=compiler)) == {("vdso", "clock_gettime")}


def test_the_libc_that_runs_counts_and_not_the_one_at_link_time(tmp_path):
    program = linked("2.12")
    assert "vsyscall" not in dict(found(program))
    shutil.copy(program, tmp_path / "program")
    (tmp_path / "lib64").mkdir()
    for name in ("libc.so.6", "librt.so.1", "libpthread.so.0", "ld-linux-x86-64.so.2"):
        shutil.copy(sysroot("2.12") / "lib64" / name, tmp_path / "lib64")
    assert found("/program", root=tmp_path) == pairs(DYNAMIC["2.12"])
    (tmp_path / "lib64/libc.so.6").unlink()
    assert any("the audit assumes" in warning for warning in audit("/program", root=tmp_path).warnings)


@pytest.mark.slow
def test_the_gate_stops_a_program_that_needs_the_vsyscall_page():
    done = run("audit", linked("2.12", "-static"), linked("2.12", own_loader("2.12")), "--fail-on=vsyscall", status=1)
    assert done.stderr.count("uses vsyscall") == 2
    assert not vdsoscope.audit_programs(linked("2.17", "-static"), fail_on="vsyscall").failures


def test_a_libc_that_may_call_the_vsyscall_page_by_itself_is_named():
    target = audit(linked("2.12", own_loader("2.12"), "-DCALL=0"))
    assert (target.findings, ["vsyscall page for getcpu, time" in each for each in target.warnings]) == ((), [True])


@pytest.mark.slow
def test_no_word_of_user_space_for_a_program_that_makes_syscalls():
    text = run("audit", linked("2.17", "-static")).stdout
    assert "Its libc makes syscalls" in text
    assert "user space" not in text


@pytest.mark.parametrize(
    ("glibc", "looks_up", "symbol", "route"),
    [
        (17, "", "time", ("syscall", "gettimeofday")),
        (17, "clock_gettime gettimeofday", "time", ("vdso", "gettimeofday")),
        (34, "clock_gettime gettimeofday", "time", ("vdso", "clock_gettime")),
        (34, "clock_gettime", "getcpu", None),
        (39, "clock_gettime", "getrandom", None),
        (39, "clock_gettime getrandom", "arc4random", ("vdso", "getrandom")),
    ],
)
def test_aarch64(glibc, looks_up, symbol, route):
    assert Routes("aarch64", False, glibc, frozenset(looks_up.split()), frozenset(), False).of(symbol) == route


def test_a_libc_that_is_audited_itself_keeps_its_version():
    assert audit(sysroot("2.12") / "lib64/libc.so.6").runtime == "glibc 2.12"


def test_a_program_in_an_image_is_not_judged_by_our_libc_in_silence():
    image = sysroot("2.12").resolve()
    (gap,) = audit(image / "usr/bin/getent").gaps
    assert gap.endswith(f"--root {image}")
    (gap,) = vdsoscope.audit_programs("/usr/bin/getent", root=image, fail_on="vsyscall").gaps
    assert "its libc calls the vsyscall page" in gap.reason
    assert vdsoscope.audit_programs("/usr/bin/getent", root=image, fail_on="vdso,io_uring").gaps == ()
    assert audit(shutil.which("true")).gaps == ()
