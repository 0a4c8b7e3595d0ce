"""A syscall is caused only in a thread whose seccomp filters are known to allow it."""

import contextlib
import json
import mmap
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands.trace.watching import ask, attached, program
from tests.support import COMMAND, MACHINE, run, running, subject, tool, wait_for, without_privilege, x86_only
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers

NUMBERS = syscall_numbers(descriptor(MACHINE).syscalls)
ATTACH = [*COMMAND, "trace", "-c", "--json", "--duration", "0.05", "-o", "/dev/stdout", "-p"]
FOREIGN = "its seccomp filter might kill it"
UNREHEARSED = "blocked a trial installation"
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000


def killing_for(syscall):
    return [subject("sandboxed.c"), str(NUMBERS[syscall])]


def harmless():
    return killing_for("acct")


def finished(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)


def was_hooked(done):
    assert done.stdout.startswith("{"), done.stderr
    report, _ = json.JSONDecoder().raw_decode(done.stdout)
    return report["complete"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("shape", ["late", "unrelated", "adopted", "sibling", "thread", "added"])
def test_as_many_filters_are_not_the_same_filters(shape):
    done = finished(subject("pedigree.c"), shape, *ATTACH)
    assert done.stdout == "ended by SIGKILL\n"
    assert FOREIGN in done.stderr


@pytest.mark.slow
def test_filters_from_a_common_ancestor_are_the_same():
    done = finished(subject("pedigree.c"), "inherited", *ATTACH)
    assert was_hooked(done)
    assert done.stdout.endswith("ended by SIGKILL\n")


@pytest.mark.slow
def test_children_of_a_sandboxed_shell_can_attach_to_each_other(tmp_path):
    script = f"mkfifo {tmp_path}/out; sleep 60 | {subject('on_request.c')} > {tmp_path}/out 2>&1 & "
    script += f'read ready < {tmp_path}/out; "$@" $!; pkill -P $$'
    assert was_hooked(finished(*harmless(), "sh", "-c", script, "sh", *ATTACH))


@pytest.mark.slow
def test_each_process_is_judged_by_itself():
    script = (
        "import subprocess, sys, vdsoscope\n"
        "kin = subprocess.Popen([sys.argv[1]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)\n"
        "kin.stdout.readline()\n"
        "report = vdsoscope.trace(pid=[kin.pid, int(sys.argv[2])], duration=0.05)\n"
        "print(*(each.pid for each in report.not_watched if each.pid), report.complete)\n"
    )
    with running(*killing_for("memfd_create"), subject("on_request.c")) as unrelated:
        in_a_child = ["sh", "-c", '"$@"; :', "sh"]
        done = finished(*harmless(), *in_a_child, sys.executable, "-c", script, subject("on_request.c"), unrelated.pid)
        assert ask(unrelated, 1) == "done"
    assert done.stdout == f"{unrelated.pid} False\n", done.stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("tracer", ["filtered", "unprivileged"])
def test_a_process_that_is_refused_is_not_even_woken(tracer):
    under = harmless() if tracer == "filtered" else without_privilege()
    with running(*without_privilege(), *killing_for("restart_syscall"), subject("napper.c")) as child:
        assert FOREIGN in run("trace", "-c", "-p", child.pid, under=under, status=125).stderr
        assert ask(child, "") == "done"


@pytest.fixture
def suspends():
    if os.geteuid() != 0 or "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("needs root, outside any seccomp filter")


def allowing_all_but_restart(abi):
    number = 0 if abi == "i386" else NUMBERS["restart_syscall"]
    return [program("sandboxed.c", abi), str(number)]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", ["count", "all"])
def test_root_does_not_restart_a_sleep_by_a_forbidden_syscall(suspends, abi, mode):
    with running(*allowing_all_but_restart(abi), program("napper.c", abi)) as child:
        with attached(mode, child.pid) as seen:
            assert [ask(child, ""), ask(child, "")] == ["done", "done"]
        assert ask(child, "") == "done"
    assert seen.vdso_calls > 0


def roundabout_filter(forbidden):
    """It kills for one syscall, which it recognises with every kind of instruction that a filter may have."""
    mask, size = (1 << 32) - 1, 64
    expected = -((((forbidden + size) * 6 // 2 - 1 << 4 >> 1 | 1) ^ 0x50) & 0xFFFF) & mask
    steps = [
        *[(0x20, 0, 0, 0), (0x02, 0, 0, 3), (0x81, 0, 0, 0), (0x03, 0, 0, 4)],  # store the number and the data's size
        *[(0x01, 0, 0, 0), (0x00, 0, 0, 0), (0x60, 0, 0, 3), (0x61, 0, 0, 4), (0x0C, 0, 0, 0)],  # load and add them
        *[(0x24, 0, 0, 6), (0x34, 0, 0, 2), (0x14, 0, 0, 1), (0x64, 0, 0, 4), (0x74, 0, 0, 1)],  # * / - << >>
        *[(0x44, 0, 0, 1), (0xA4, 0, 0, 0x50), (0x54, 0, 0, 0xFFFF), (0x84, 0, 0, 0)],  # | ^ & and negate
        *[(0x07, 0, 0, 0), (0x00, 0, 0, 0), (0x87, 0, 0, 0)],  # move it to X and back
        *[(0x45, 0, 4, 1), (0x35, 0, 3, expected), (0x25, 2, 0, expected), (0x05, 0, 0, 0)],  # odd, >=, not >
        *[(0x06, 0, 0, 0x80000000), (0x00, 0, 0, 0x7FFF0000), (0x16, 0, 0, 0)],  # kill, or else allow
    ]
    return b"".join(struct.pack("<HBBI", *step) for step in steps)


@x86_only
@pytest.mark.mostly_slow
@pytest.mark.parametrize(("forbidden", "goes_on_by"), [("acct", "restart_syscall"), ("restart_syscall", "poll")])
def test_a_sleep_begins_again_only_if_the_filter_requires_it(suspends, forbidden, goes_on_by, tmp_path):
    (older := tmp_path / "older").write_bytes(roundabout_filter(NUMBERS["reboot"]))
    (newer := tmp_path / "newer").write_bytes(roundabout_filter(NUMBERS[forbidden]))
    with running(subject("filtered.c"), "poll", older, newer) as child:
        syscall = Path(f"/proc/{child.pid}/syscall")
        wait_for(lambda: syscall.read_text().split()[0] == str(NUMBERS["poll"]))
        run("trace", "-c", "--duration", 0.01, "-p", child.pid)
        wait_for(lambda: syscall.read_text().split()[0] != "running")
        assert syscall.read_text().split()[0] == str(NUMBERS[goes_on_by])


def attach_to_child_under(*filtering):
    """Python has the filter from its parent, and hands it down to the target."""
    script = (
        "import subprocess, sys\n"
        "child = subprocess.Popen([sys.argv[1]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)\n"
        "child.stdout.readline()\n"
        "subprocess.run([*sys.argv[2:], str(child.pid)])\n"
        "child.communicate(b'\\n')\n"
        "print('ended with', child.returncode)\n"
    )
    return finished(*filtering, "sh", "-c", '"$@"; :', "sh", sys.executable, "-c", script, subject("napper.c"), *ATTACH)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "rule",
    [
        ("restart_syscall",),
        ("memfd_create",),
        ("mmap", 3, mmap.MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE),
        ("mmap", 2, mmap.PROT_READ | mmap.PROT_EXEC, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS),
        ("close", 0, -1),
    ],
    ids=str,
)
def test_the_rehearsal_has_the_real_arguments(rule):
    done = attach_to_child_under(subject("picky.c"), NUMBERS[rule[0]], *rule[1:], "--")
    assert done.stdout == "ended with 0\n"
    assert UNREHEARSED in done.stderr


@pytest.fixture(params=["root", "user"])
def namespaces(request):
    """The options of unshare and nsenter that let them work, with root's powers or with none."""
    if request.param == "root":
        making, entering, under = [], [], []
    else:
        making, entering, under = ["--map-root-user"], ["--user", "--preserve-credentials"], without_privilege()
    unshare = [tool("unshare"), *making, "--pid", "--fork", "--kill-child", "--mount-proc"]
    if finished(*unshare, "true").returncode != 0:
        pytest.skip("needs user and pid namespaces" if making else "needs the right to make pid and mount namespaces")
    return Namespaces(unshare, [tool("nsenter"), *entering], under)


class Namespaces:
    def __init__(self, unshare, nsenter, under):
        self._unshare, self._nsenter, self._under = unshare, nsenter, under

    def command(self, *command, as_runtime=False):
        """A runtime makes /proc/sys read-only."""
        cover = ["sh", "-c", 'mount --bind -o ro /proc/sys /proc/sys && exec "$@"', "sh"]
        return [*self._unshare, *(cover if as_runtime else []), *self._under, *command]

    @contextlib.contextmanager
    def container(self, *command, as_runtime):
        with running(*self.command(*command, as_runtime=as_runtime)) as child:
            self._first = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().strip()
            yield child

    def entering(self, *, own_mounts=False):
        sidecar = ["unshare", "--mount"] if own_mounts else []
        return [*self._nsenter, "-t", self._first, "--pid", "--mount", f"--wd={os.getcwd()}", *sidecar, *self._under]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("made_by", ["hand", "runtime"])
def test_a_sidecar_with_another_profile_is_refused(namespaces, made_by):
    as_runtime = made_by == "runtime"
    with namespaces.container(*killing_for("memfd_create"), subject("on_request.c"), as_runtime=as_runtime) as app:
        done = finished(*namespaces.entering(own_mounts=as_runtime), *harmless(), *ATTACH, 1)
        assert ask(app, 1) == "done"
    assert FOREIGN in done.stderr


@pytest.mark.slow
def test_an_orphan_of_a_sidecar_is_no_kin_of_the_process_that_adopts_it(namespaces):
    once_adopted = 'until grep -q "^PPid:.1$" /proc/$$/status; do sleep 0.01; done; exec "$@"'
    orphaned = ["sh", "-c", '"$@" &', "sh", "sh", "-c", once_adopted, "sh"]
    with namespaces.container(*killing_for("memfd_create"), subject("on_request.c"), as_runtime=True) as app:
        done = finished(*namespaces.entering(own_mounts=True), *harmless(), *orphaned, *ATTACH, 1)
        assert ask(app, 1) == "done"
    assert FOREIGN in done.stderr


@pytest.mark.slow
def test_a_shell_that_the_runtime_starts_can_attach_to_the_first_process(namespaces):
    with namespaces.container(*harmless(), subject("on_request.c"), as_runtime=True) as app:
        assert was_hooked(finished(*namespaces.entering(), *harmless(), "sh", "-c", '"$@"; :', "sh", *ATTACH, 1))
        assert ask(app, 1) == "done"


@pytest.mark.slow
def test_filters_that_were_added_inside_a_container_are_not_its_profile(namespaces):
    done = finished(*namespaces.command(subject("pedigree.c"), "unrelated", *ATTACH, as_runtime=True))
    assert (done.stdout, FOREIGN in done.stderr) == ("ended by SIGKILL\n", True)


@pytest.mark.slow
def test_children_of_the_first_process_can_attach_to_each_other(namespaces):
    script = (
        f'{{ sleep 60 | {subject("on_request.c")} & echo $!; }} | {{ read a; read b; "$@" ${{a#ready}}${{b#ready}}; }}'
    )
    assert was_hooked(finished(*namespaces.command(*harmless(), "sh", "-c", script, "sh", *ATTACH)))


WATCH_AMID_THREADS = """
import threading, time, vdsoscope
for _ in range(3):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
with vdsoscope.watch(only=["clock_gettime:boottime"]) as block:
    time.clock_gettime(time.CLOCK_BOOTTIME)
print(block.report.total)
"""


@pytest.mark.slow
def test_watch_in_a_sandbox():
    done = finished(*harmless(), sys.executable, "-c", WATCH_AMID_THREADS)
    assert done.stdout == "1\n", done.stderr


@pytest.mark.slow
def test_watch_in_a_container(namespaces):
    with namespaces.container(*harmless(), subject("on_request.c"), as_runtime=False):
        done = finished(*namespaces.entering(), *harmless(), sys.executable, "-c", WATCH_AMID_THREADS)
    assert done.stdout == "1\n", done.stderr


WITH_A_FILTER_FOR_EACH_THREAD = """
import ctypes, sys, threading, time, vdsoscope
kill_on = ctypes.CDLL(sys.argv[1]).install_filter
fatal, harmless = map(int, sys.argv[2:4])
def in_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()
"""


def with_a_filter_for_each_thread(script):
    library = subject("sandboxed.c", "-shared", "-fPIC")
    numbers = NUMBERS["memfd_create"], NUMBERS["acct"]
    return finished(sys.executable, "-c", WITH_A_FILTER_FOR_EACH_THREAD + script, library, *numbers)


@pytest.mark.slow
def test_watch_sets_up_in_the_thread_whose_filter_was_rehearsed():
    done = with_a_filter_for_each_thread("""
is_filtered = threading.Event()
def sleep_filtered():
    kill_on(fatal)
    is_filtered.set()
    threading.Event().wait()
threading.Thread(target=sleep_filtered, daemon=True).start()
is_filtered.wait()
kill_on(harmless)
with vdsoscope.watch(only=["clock_gettime:boottime"]) as block:
    time.clock_gettime(time.CLOCK_BOOTTIME)
print(block.report.total)
""")
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


@pytest.mark.slow
def test_the_rehearsal_is_of_the_thread_that_traces():
    done = with_a_filter_for_each_thread("""
def trace_under(number):
    kill_on(number)
    report = vdsoscope.trace(["true"])
    print(report.exit_status, report.complete)
in_thread(lambda: trace_under(harmless))
in_thread(lambda: trace_under(fatal))
""")
    assert done.stdout == "0 True\n0 False\n", done.stderr
