"""What many tests share."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from fixtures import machine, subjects

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "vdsoscope"]
MACHINE = os.uname().machine
CORPUS = sorted(Path(os.environ.get("VDSOSCOPE_CORPUS") or ROOT.parent / "shared" / "corpus").glob("*.so"))
x86_only = pytest.mark.skipif(MACHINE != "x86_64", reason="needs an x86-64 machine")
CAPABILITIES = {
    "attach": "the right to attach to any process",
    "fast-clock": "a clocksource that the vDSO can read",
    "io_uring": "io_uring",
    "perf": "perf events",
    "perf-kernel": "CAP_PERFMON, or kernel.perf_event_paranoid 1",
    "perf-machine": "CAP_PERFMON, or kernel.perf_event_paranoid 0",
    "seccomp": "seccomp filters",
}


def run(*arguments, status=0, under=(), **options):
    options = {"text": True, "timeout": 300, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([*map(str, under), *COMMAND, *map(str, arguments)], **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    assert status is None or done.returncode == status, (done.stdout, done.stderr)
    return done


def report(*arguments, **options):
    data = json.loads(run(*arguments, "--json", **options).stdout)
    assert data["schema"] == 1
    return data


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def output_of(name, *arguments, **options):
    return subprocess.run(
        [tool(name), *map(str, arguments)], capture_output=True, text=True, check=True, **options
    ).stdout


def subject(name, *flags, compiler=None):
    if "-m32" in flags:
        need_i386()
    with skipping_without_toolchain():
        return subjects.build(name, *flags, compiler=compiler)


@contextlib.contextmanager
def skipping_without_toolchain():
    try:
        yield
    except subjects.MissingToolchain as missing:
        pytest.skip(str(missing))


def has(*question, **options):
    """Whether the machine has a capability. Skip on this answer, and never on an answer of vdsoscope's."""
    with skipping_without_toolchain():
        return machine.has(*question, **options)


def need(capability, under=()):
    if not has(capability, under=under):
        pytest.skip(f"needs {CAPABILITIES[capability]}")


def need_export(name, abi=MACHINE):
    if not has("export", name, abi=abi):
        pytest.skip(f"needs a vDSO that exports {name}")


def need_i386():
    with skipping_without_toolchain():
        if not machine.has_i386_vdso():
            pytest.skip("needs a kernel that gives i386 programs a vDSO")


def need_function_tracer():
    if not machine.has_function_tracer():
        pytest.skip("needs the right to use ftrace's function tracer")


def core_in(folder):
    """The core file that a crash has just left there."""
    if not machine.writes_core_files():
        pytest.skip("needs a core_pattern that writes a file")
    (core,) = folder.glob("core*")
    return core


def without_privilege():
    """A command prefix that takes root's powers away, but leaves it its files."""
    return [tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def in_own_mount_namespace(mounting):
    """A command prefix. The shell command `mounting` runs first, and its mounts are seen by that command alone."""
    prefix = [tool("unshare"), "--mount", "--propagation", "private", "sh", "-c", f'{mounting} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount in a namespace of its own")
    return prefix


def in_own_pid_namespace():
    """A command prefix. The command gets its own /proc, and sees no process but its descendants."""
    prefix = [tool("unshare"), *["--map-root-user"] * (os.geteuid() != 0), "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make pid and mount namespaces")
    return prefix


def counted(*arguments, status=0, **options):
    """The report of `trace -c`, with `table` added: (count, fell_back) by CALL."""
    with tempfile.NamedTemporaryFile("r") as file:
        done = run("trace", "-c", "--json", "-o", file.name, *arguments, status=status, **options)
        data = json.load(file)
    return {**data, "table": table_of(data["calls"]), "stdout": done.stdout}


def table_of(rows):
    table = {}
    for row in rows:
        # A 32-bit libc picks the 64-bit variant for itself.
        name = row["function"].removesuffix("_time64").removesuffix("64")
        key = f"{name}:{row['clock'].removeprefix('CLOCK_')}" if row["clock"] else name
        count, fell = table.get(key, (0, 0))
        table[key] = count + row.get("count", 1), fell + row["fell_back"]
    return table


def logged(*arguments, **options):
    """The header, calls and last line of `trace --json`."""
    with tempfile.NamedTemporaryFile("r") as file:
        run("trace", "--json", "-o", file.name, *arguments, **options)
        header, *calls, last = map(json.loads, file)
    return header, calls, last


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def running(*command, **options):
    """A child that has said "ready". It ends when its stdin closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            child.kill()


def on_terminal(*arguments, columns=80, **environment):
    import termios

    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, columns))
    environment = {**{k: v for k, v in os.environ.items() if k != "NO_COLOR"}, "TERM": "xterm", **environment}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdin=slave, stdout=slave, stderr=slave, env=environment):
        os.close(slave)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(master, 65536):
                shown += more
    os.close(master)
    return shown.decode()


def terminal_lines(*arguments):
    """What stays on an 80-column terminal, once the lines of progress have been erased."""
    return re.sub(r".*\x1b\[K|\r", "", on_terminal(*arguments, NO_COLOR="1").replace("\r\n", "\n")).splitlines()
