"""Runs in a guest: survey.py FOLDER. Each step in steps.json is a command line; the outcomes go to results.json.

Python starts slowly under emulation, so each step is a fork that has vdsoscope imported already.
"""

import contextlib
import ctypes
import importlib
import json
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import vdsoscope
from vdsoscope.cli import main

CLONE_NEWTIME = 0x80
PR_SET_DUMPABLE = 4
NOBODY = 65534


def make_time_namespace():
    assert ctypes.CDLL(None).unshare(CLONE_NEWTIME) == 0
    Path("/proc/self/timens_offsets").write_text("monotonic 1000 5\nboottime 2000 0")


def enter_time_namespace():
    """Only a child is in it."""
    make_time_namespace()
    if pid := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    assert ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0  # as after an exec


PREFIXES = {"TIMENS": enter_time_namespace, "NOBODY": become_nobody}


def run(words):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.monotonic_ns()
        if not (pid := os.fork()):
            try:
                os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
                if words[0] in PREFIXES:
                    PREFIXES[words[0]]()
                sys.argv[1:] = words[words[0] in PREFIXES :]
                main()
            except BaseException:
                traceback.print_exc()
            os._exit(99)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0), err.seek(0)
        return {"status": status, "stdout": out.read(), "stderr": err.read(), "ns": time.monotonic_ns() - start}


def run_afresh(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}


def beside_time_namespace(*words):
    """The last argument is the pid of a process that is in one."""
    reader, writer = os.pipe()
    if not (maker := os.fork()):
        make_time_namespace()
        if not os.fork():
            os.write(writer, b"%d" % os.getpid())
            signal.pause()
        os._exit(0)
    os.close(writer)
    os.waitpid(maker, 0)
    pid = int(os.read(reader, 32))
    os.close(reader)
    outcome = run([*words, str(pid)])
    os.kill(pid, signal.SIGKILL)
    return outcome


def with_profile(text, *words):
    """The last argument is a file with that text."""
    Path("/tmp/profile.json").write_text(text)
    return run([*words, "/tmp/profile.json"])


def wait_until_asleep(child):
    """Or until it has ended."""
    while child.poll() is None and "State:\tS" not in Path(f"/proc/{child.pid}/status").read_text():
        time.sleep(0.01)


def filtered_sleepers(program, filter_in_hex, *jobs):
    """For each job, the audit of its filter or else its trace, its state afterwards, and how its sleep ended."""
    Path("/tmp/filter.bpf").write_bytes(bytes.fromhex(filter_in_hex))
    found = {}
    for job in jobs:
        with subprocess.Popen(
            [program, job.removeprefix("traced "), "/tmp/filter.bpf"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as child:
            child.stdout.readline()
            wait_until_asleep(child)
            if job.startswith("traced "):
                found[job] = run(["trace", "-c", "--json", "--duration", "0.3", "-p", str(child.pid)])
            else:
                found[job] = run(["audit", "--json", "--seccomp", f"pid:{child.pid}"])
            wait_until_asleep(child)
            found[job]["still asleep"] = child.poll() is None
            child.stdin.close()
            found[job]["its status"] = child.wait()
    return found


def attach(program, rounds):
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        before = vdsoscope.dump(pid=child.pid).data
        reports = [vdsoscope.trace(pid=child.pid, duration=0.2, log=[None, os.devnull][n % 2]) for n in range(rounds)]
        restored = vdsoscope.dump(pid=child.pid).data == before
        child.stdin.close()
        problems = [each.reason for report in reports for each in report.not_watched if each.pid]
        problems = [reason for reason in problems if not reason.startswith("started before the attach")]
        return {
            "restored": restored,
            "status": child.wait(),
            "problems": problems,
            "totals": [r.total for r in reports],
        }


def green_threads(program):
    """They are parked before an attach, during it, and in the hook of a tracer that is killed."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, "40", "3000000"], **options) as child:
        answers = [child.stdout.readline()]

        def turn(*_):
            print(file=child.stdin, flush=True)
            answers.append(child.stdout.readline())

        def kill_tracer_amid_a_turn(_):
            if tracer := int(Path(f"/proc/{child.pid}/status").read_text().partition("TracerPid:")[2].split()[0]):
                print(file=child.stdin, flush=True)
                os.kill(tracer, signal.SIGKILL)
                answers.append(child.stdout.readline())

        turn()
        before = Path(f"/proc/{child.pid}/maps").read_text()
        total = vdsoscope.trace(pid=child.pid, by="caller", duration=1, interval=0.4, on_interval=turn).total
        is_unmapped = Path(f"/proc/{child.pid}/maps").read_text() == before
        with contextlib.suppress(vdsoscope.UnavailableError):
            vdsoscope.trace(pid=child.pid, interval=0.2, on_interval=kill_tracer_amid_a_turn)
        turn()
        child.stdin.close()
        return {"answers": sorted(set(answers)), "counted": total > 0, "unmapped": is_unmapped, "status": child.wait()}


def service(program):
    """Its workers call from the first interval until one that has enough calls. Then the service is told to end."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, "2", "50000", "churn"], **options) as master:
        master.stdout.readline()
        parts, made = [], []

        def ask(line):
            print(line, file=master.stdin, flush=True)
            return master.stdout.readline()

        def on_interval(part):
            parts.append(part.total)
            if len(parts) == 1:
                ask("open")
            elif sum(parts) >= 30 and not made:
                made.append(int(ask("close")))
                master.stdin.close()

        report = vdsoscope.trace(pid=master.pid, tree=True, by="process", interval=0.2, on_interval=on_interval)
    return {"made": made[0], "parts": parts, "whole": json.loads(vdsoscope.to_json(report))}


@contextlib.contextmanager
def slow_clocksource():
    """Only x86 guests have a second one."""
    setting = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    usual = setting.read_text()
    setting.write_text("hpet" if usual == "tsc\n" else usual)
    yield
    setting.write_text(usual)


def first_calls(program):
    """The callers of an attached process's very first calls, and of calls that turn slow after they are known.

    With no environment and no random gap, the calls are made close to the end of the stack.
    """
    no_random_addresses = 0x40000
    with subprocess.Popen(
        [program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={},
        preexec_fn=lambda: ctypes.CDLL(None).personality(no_random_addresses),
    ) as child:
        child.stdout.readline()
        totals = []

        def ask(line):
            print(line, file=child.stdin, flush=True)
            child.stdout.readline()

        def on_interval(part):
            totals.append(part.total)
            if len(totals) == 1:
                ask("first 7")
            elif sum(totals) == 7 and part.total:
                ask("first 300")
                with slow_clocksource():
                    ask("first 50")
                child.stdin.close()

        options = {"by": "caller", "interval": 0.2, "on_interval": on_interval, "duration": 120}
        report = vdsoscope.trace(pid=child.pid, **options)
    return [[row.caller.symbol, row.count, row.fell_back] for row in report.calls]


def steering(program):
    """The waits that a step ends, then those that an advance ends, and a timer's overruns."""
    kinds = ("sleep", "epoll", "timerfd", "timer", "alarm", "sleep-date", "futex-date", "timerfd-date", "timer-date")
    with vdsoscope.warp([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as clock:

        def lines(count, asked=None):
            if asked:
                os.write(clock.stdin.fileno(), f"{asked}\n".encode())
            return sorted(clock.stdout.readline().decode().split()[0] for _ in range(count))

        lines(1)
        for kind in (*kinds, "cancellable"):
            lines(1, f"{kind} 600")
        clock.step("1h")
        stepped = lines(5)
        lines(1, "every timer")
        clock.advance("1d")
        return [stepped, lines(5), lines(1, "count")]


def watched_blocks():
    """In a process of its own, as nobody. It then lets any process trace it, and a block must not take that back."""
    script = """if 1:
        import ctypes, os, subprocess, time, vdsoscope
        for calls in (3, 0):
            with vdsoscope.watch(by="caller") as seen:
                [time.monotonic() for _ in range(calls)]
            print(seen.report.total, seen.report.complete)
        PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)
        with vdsoscope.watch():
            pass
        print(subprocess.call(["head", "-c0", f"/proc/{os.getpid()}/mem"]))
    """
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **user)
    return {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}


def undisturbed(program, *habits):
    """What the program says of each habit after an attach, and whether that attach had hooked it."""
    found = {}
    for habit in habits:
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "env": {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"},
        }
        with subprocess.Popen([program, habit], text=True, **options) as child:
            child.stdout.readline()
            if habit == "sleep":
                wait_until_asleep(child)
                time.sleep(1.1)
            report = vdsoscope.trace(pid=child.pid, duration=0.1)
            child.send_signal(signal.SIGUSR2)
            found[habit] = [child.stdout.readline(), report.complete]
    return found


def let_nobody_in():
    """The checkout may lie in a private folder. These changes stay in the guest's layer in memory."""
    for folder in {*Path(vdsoscope.__file__).parents, *Path(os.__file__).parents, *Path(sys.executable).parents}:
        if not folder.stat().st_mode & 0o001:
            folder.chmod(folder.stat().st_mode | 0o005)


def under_yama(calls, daemon):
    """As a user who is not root, and who may trace only descendants."""
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    usual = scope.read_text()
    scope.write_text("1")
    let_nobody_in()
    calls, daemon = (shutil.copy(program, "/tmp") for program in (calls, daemon))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=NOBODY, group=NOBODY, extra_groups=[]) as unrelated:
        steps = {
            "count": ["-c", "--json", calls, "loop", "10"],
            "daemon": ["--by", "caller", "--json", daemon],
            "attach": ["-c", "--duration", "0.1", "-p", str(unrelated.pid)],
        }
        outcomes = {name: run(["NOBODY", "trace", *words]) for name, words in steps.items()}
    outcomes["watch"] = watched_blocks()
    scope.write_text(usual)
    return outcomes


@contextlib.contextmanager
def spending(program, call, **options):
    """The pid of a process that makes that call over and over."""
    command = ["nice", "-n", "19", program, call, "0", "0"]  # or it would starve Python of the one CPU
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as child:
        child.stdout.readline()
        yield child.pid


def top_of(*programs):
    with contextlib.ExitStack() as stack:
        pids = [stack.enter_context(spending(program, "clock_gettime")) for program in programs]
        top = run(["top", "--json", "--duration", "1", *(f"-p{pid}" for pid in pids)])
        return {"pids": pids, "top": top, "service": top_of_service(pids[0])}


def top_of_service(member):
    """One run, in which --cgroup must find `member`, and --tree the child of a shell."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        mount, path = Path(folder, "cgroups"), Path(folder, "top.json")
        mount.mkdir()
        libc = ctypes.CDLL(None)
        assert libc.mount(b"none", bytes(mount), b"cgroup2", ctypes.c_ulong(0), None) == 0
        stack.callback(libc.umount, bytes(mount))
        cgroup = Path(tempfile.mkdtemp(dir=mount))
        stack.callback(cgroup.rmdir)
        (cgroup / "cgroup.procs").write_text(str(member))
        stack.callback((mount / "cgroup.procs").write_text, str(member))
        command = ["nice", "-n", "19", "sh", "-c", '"$0" clock_gettime 0 0; :', os.readlink(f"/proc/{member}/exe")]
        shell = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        shell.stdout.readline()
        choice = ["--tree", f"-p{shell.pid}", f"--cgroup={cgroup}"]
        outcome = run(["top", "--json", "--duration", "0.5", *choice, "-o", str(path)])
        return {**outcome, "stdout": path.read_text() if path.exists() else ""}


def top_by_paranoia(program):
    """As a user who is not root, beside a process of their own and one of root's."""
    level = Path("/proc/sys/kernel/perf_event_paranoid")
    usual, outcomes = level.read_text(), {}
    let_nobody_in()
    program = shutil.copy(program, "/tmp")
    with (
        spending(program, "fallback", user=NOBODY, group=NOBODY, extra_groups=[]) as outcomes["own"],
        spending(program, "fallback") as outcomes["root's"],
    ):
        for each in "3210":
            level.write_text(each)
            outcomes[each] = run(["NOBODY", "top", "--json", "--duration", "1"])
    level.write_text(usual)
    return outcomes


def without_btf():
    from vdsoscope.host.datapage.btf import Btf

    original, Btf.of_kernel = Btf.of_kernel, lambda: Btf(b"")
    result = run(["vvar", "--json"])
    Btf.of_kernel = original
    return result


if __name__ == "__main__":
    import typer  # noqa: F401

    for module in pkgutil.walk_packages(vdsoscope.__path__, "vdsoscope."):
        if not module.name.endswith("__main__") and "_native" not in module.name:
            importlib.import_module(module.name)
    folder = Path(sys.argv[1])
    special = {
        "ATTACH": attach,
        "FIRST_CALLS": first_calls,
        "STEERING": steering,
        "GREEN": green_threads,
        "SERVICE": service,
        "UNDISTURBED": undisturbed,
        "YAMA": under_yama,
        "TOP": top_of,
        "PARANOIA": top_by_paranoia,
        "WITHOUT_BTF": without_btf,
        "PROFILE": with_profile,
        "SLEEPERS": filtered_sleepers,
        "COMMAND": run_afresh,
        "BESIDE_TIMENS": beside_time_namespace,
        "SHELL": subprocess.getoutput,
    }
    steps = json.loads((folder / "steps.json").read_text())
    results = {name: special[w[0]](*w[1:]) if w[0] in special else run(w) for name, w in steps.items()}
    (folder / "results.json").write_text(json.dumps(results))
