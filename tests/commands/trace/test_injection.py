"""An injection leaves the thread as the kernel would, whatever happens at whichever of its steps."""

import contextlib
import ctypes
import errno
import os
import random
import subprocess
import threading
import time
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGRTMIN, SIGSEGV, SIGSTOP, SIGSYS, SIGUSR1, SIGUSR2

import pytest

import vdsoscope
from tests.support import COMMAND, MACHINE, ROOT, run, running, subject, tool, wait_for, without_privilege

SPINNING = ["rseq", "registers", "vectors"]
SLEEPING = ["sleep", "pause", "read", "ppoll"]
KILLS = int(os.environ.get("VDSOSCOPE_TRACER_KILLS", "3"))
ITSELF = 0
FIRST_SYSCALL = 8  # a step at which the thread is in the stub, and has no memfd yet


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


class Scenario:
    """A running undisturbed.c."""

    def __init__(self, child, name):
        self.child, self.name, self.pid = child, name, child.pid
        self.wait_until_back()
        self.started = time.monotonic()

    def wait_until_back(self):
        if self.name in SLEEPING:
            wait_for(lambda: state(self.pid) in "SZ")

    def send(self, *signals):
        for number in signals:
            os.kill(self.pid, number)

    def stop(self):
        self.send(SIGSTOP)
        wait_for(lambda: state(self.pid) == "T")

    def last_words(self):
        """What it prints before "ok", once it has been told to end."""
        self.child.wait(60)
        *lines, verdict = self.child.stdout.read().splitlines() or ["nothing"]
        assert (verdict, self.child.returncode) == ("ok", 0)
        return lines

    def finish(self):
        self.wait_until_back()
        passed = time.monotonic() - self.started
        self.send(SIGUSR2)
        lines = self.last_words()
        if self.name == "sleep":
            assert float(lines[0]) > passed - 0.001, "the sleep has started again"
        return lines


@pytest.fixture
def scenario(abi):
    program = subject("undisturbed.c", "-fno-pie", "-no-pie", *["-m32"] * (abi == "i386"))

    @contextlib.contextmanager
    def start(name, under=()):
        with running(*under, program, name, env={**os.environ, "GLIBC_TUNABLES": "glibc.pthread.rseq=0"}) as child:
            yield Scenario(child, name)

    return start


def attach(pid):
    report = vdsoscope.trace(pid=pid, duration=0.005)
    assert [each for each in report.not_watched if each.pid] == []


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SPINNING + SLEEPING)
def test_an_attach_goes_unnoticed(scenario, name):
    with scenario(name) as program:
        attach(program.pid)
        program.finish()


@pytest.mark.parametrize("name", SLEEPING)
def test_a_pending_signal_interrupts_the_syscall(scenario, name):
    with scenario(name) as program:
        program.stop()
        program.send(SIGUSR2)
        attach(program.pid)
        wait_for(lambda: state(program.pid) == "T")
        program.send(SIGCONT)
        program.last_words()


def test_a_signal_that_ppoll_holds_off_does_not_end_it(scenario):
    with scenario("ppoll") as program:
        program.send(SIGUSR1)
        attach(program.pid)
        program.finish()


def test_pending_signals_come_once_and_in_order(scenario):
    with scenario("queue") as program:
        program.stop()
        for value in range(20):
            assert ctypes.CDLL(None).sigqueue(program.pid, SIGRTMIN, ctypes.c_void_p(value)) == 0
        program.send(SIGSYS, SIGSEGV)
        attach(program.pid)
        program.send(SIGCONT)
        assert program.finish() == ["20 1 1"]


@pytest.mark.mostly_slow
def test_a_trapped_set_up_leaves_the_handler_alone(scenario):
    with scenario("sandbox", under=without_privilege()) as program:
        options = ["-c", "--force-hook", "--duration", 0.01, "-p", program.pid]
        done = run("trace", *options, status=None, under=without_privilege())
        program.finish()
    assert os.strerror(errno.EPERM) in done.stderr


@pytest.mark.mostly_slow
def test_a_stop_that_is_taken_back_during_an_exec(abi):
    program = subject("exec_again.c", *["-m32"] * (abi == "i386"))
    with running(*COMMAND, "trace", "-c", "-o", os.devnull, "--", program) as tracer:
        pid = int(tracer.stdout.readline())
        os.set_blocking(tracer.stdout.fileno(), False)
        try:
            for turn in range(200):
                os.kill(pid, SIGSTOP)
                time.sleep(turn % 20 / 100_000)
                os.kill(pid, SIGCONT)
                os.write(tracer.stdin.fileno(), b"?")
                wait_for(lambda: tracer.stdout.buffer.read() == b"running\n")
        finally:
            os.kill(pid, SIGKILL)


@pytest.mark.mostly_slow
def test_the_tracer_is_killed_while_a_program_execs(abi):
    def field(name):
        return Path(f"/proc/{child.pid}/status").read_text().partition(f"{name}:")[2].split()[0]

    def kill_tracer(delay):
        wait_for(lambda: field("TracerPid") != "0")
        tracer = int(field("TracerPid"))
        time.sleep(delay)
        if tracer != 0:
            os.kill(tracer, SIGKILL)

    chance = random.Random(1)
    with running(subject("exec_again.c", *["-m32"] * (abi == "i386"))) as child:
        child.stdout.readline()
        mask = field("SigBlk")
        for _ in range(KILLS):
            killer = threading.Thread(target=kill_tracer, args=[chance.uniform(0.02, 0.1)])
            killer.start()
            with pytest.raises(vdsoscope.VdsoscopeError):
                vdsoscope.trace(pid=child.pid, duration=60)
            killer.join()
            for _ in range(2):
                os.write(child.stdin.fileno(), b"?")
                assert child.stdout.readline() == "running\n"
            assert field("SigBlk") == mask


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    """Runs injector.c with (step, signal, target) triples. Gives its steps and error, or None if it was killed."""
    program = tmp_path_factory.mktemp("injector") / "injector"
    target = ROOT / "native/tracer/target"
    other = {"x86_64": "aarch64.c", "aarch64": "x86_64.c"}[MACHINE]
    sources = [path for path in target.glob("*.c") if not path.name.endswith(other)]
    sources += [
        *(ROOT / "native/common").glob("*.c"),
        target.parent / "syscalls/table.c",
        Path(__file__).with_name("injector.c"),
    ]
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/native", f"-I{ROOT}/build/include"]
    flags += ["-ffunction-sections", "-Wl,--gc-sections,--wrap=ptrace"]
    subprocess.run([tool(os.environ.get("CC") or "cc"), *flags, *sources, "-o", program], check=True)

    def inject(pid, *signals, **environment):
        words = [str(int(number)) for triple in signals for number in triple]
        done = subprocess.run([program, str(pid), *words], stdout=subprocess.PIPE, env=environment, timeout=60)
        assert done.returncode in (0, -SIGKILL)
        return tuple(map(int, done.stdout.split())) or None

    return inject


@pytest.fixture
def steps(scenario, injector):
    """The steps of an injection into a scenario."""

    def count(name):
        with scenario(name) as program:
            total, error = injector(program.pid)
            program.finish()
        assert (error, total > 20) == (0, True)
        return range(total)

    return count


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rseq", "registers", *SLEEPING])
def test_the_tracer_is_killed_at_any_step(scenario, injector, steps, name):
    kills = 0
    for step in steps(name):
        with scenario(name) as program:
            kills += injector(program.pid, (step, SIGKILL, ITSELF)) is None
            program.finish()
    assert kills > 20


def test_a_second_tracer_is_killed_while_the_thread_is_in_the_first_ones_stub(scenario, injector):
    with scenario("registers") as program:
        program.stop()
        for _ in range(2):
            assert injector(program.pid, (FIRST_SYSCALL, SIGKILL, ITSELF)) is None
        program.send(SIGCONT)
        program.finish()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SLEEPING)
def test_a_signal_at_any_step_interrupts_the_syscall(scenario, injector, steps, name):
    for step in steps(name):
        with scenario(name) as program:
            injector(program.pid, (step, SIGUSR2, program.pid))
            program.last_words()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["registers", "sleep"])
def test_a_stop_at_any_step_holds_until_it_is_taken_back(scenario, injector, steps, name):
    with scenario(name) as program:
        for step in steps(name):
            total, _ = injector(program.pid, (step, SIGSTOP, program.pid))
            if step >= total:
                break  # a sleep that has been restarted once takes fewer steps on aarch64
            wait_for(lambda: state(program.pid) == "T")
            program.send(SIGCONT)
            for delay in (1, 2, 5):
                total, _ = injector(program.pid, (step, SIGSTOP, program.pid), (step + delay, SIGCONT, program.pid))
                if step + delay >= total:
                    program.send(SIGCONT)
        program.finish()


def test_the_thread_is_killed_at_any_step(scenario, injector, steps):
    for step in steps("pause"):
        with scenario("pause") as program:
            _, error = injector(program.pid, (step, SIGKILL, program.pid))
            assert error in (0, errno.ESRCH)
            assert program.child.wait(60) == -SIGKILL


def test_a_critical_section_is_found_without_the_kernels_help(scenario, injector):
    with scenario("rseq") as program:
        for _ in range(5):
            assert injector(program.pid, OLD_KERNEL="1")[1] == 0
        program.finish()
