"""Where a page's examples run: a folder with the files that they name, and real processes behind their pids."""

import contextlib
import os
import pty
import re
import resource
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from fixtures.subjects import PROGRAMS
from tests.support import ROOT, core_in, in_own_pid_namespace, need, output_of, running, subject, tool, wait_for

PID = re.compile(r"(?:(?<=-p )|(?<=jcmd ))\d+")
CGROUP = "/system.slice/shop.service"
LONG_ENOUGH = "600"
OTHER_TOOLS = re.compile(r"(?:^|-- |\| )(strace|perf|openssl|node|java|jcmd|addr2line) ", re.M)
# The examples get no more rights than the tests have. What builds or installs is really run by .ci/run.
PRELUDE = f"""set -e
sudo() {{ "$@"; }}
make() {{ command make --dry-run -C '{ROOT}' "$@" >/dev/null; }}
"""
APP_JS = "console.log(Date.now());\nrequire('fs').writeFileSync('node.pid', `${process.pid}`);\n"
APP_JAVA = """public class App {
    public static void main(String[] arguments) throws Exception {
        String pid = "" + ProcessHandle.current().pid();
        java.nio.file.Files.writeString(java.nio.file.Path.of(pid + ".pid"), pid);
        System.out.println("ready");
        for (int i = 0; i < arguments.length * 60_000; i++) Thread.sleep(10 + System.nanoTime() % 2);
    }
}
"""


class Stage(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.service = None
        scripts = os.path.dirname(sys.executable)
        self.environment = {
            **os.environ,
            "PATH": f"{scripts}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "NO_COLOR": "1",
            "TERM": "xterm",
            "LC_ALL": "C.UTF-8",
            "COLUMNS": "80",
            "PERF_BUILDID_DIR": str(folder / "perf-cache"),
        }
        self.callback(self.remove_perf_maps)

    def prepare(self, script):
        """Supply what the script names, and return it with our own pid and cgroup in the place of the page's."""
        for name in OTHER_TOOLS.findall(script):
            tool(name)
        if re.search(r"where core\b", script):
            self.crash()
        if "crash.log" in script:
            (self.folder / "crash.log").write_text(self.backtrace())
        if "perf script" in script:
            self.record_profile()
        if "app.js" in script:
            (self.folder / "app.js").write_text(APP_JS)
        if "java " in script:
            self.start_java()
        if PID.search(script) or " top " in script:
            script = PID.sub(str(self.start_service().pid), script)
        if CGROUP in script:
            script = script.replace(CGROUP, self.make_cgroup())
        return script

    def run(self, *command):
        """The status of the command, and what it shows on a terminal of 80 columns."""
        master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        streams = {"stdin": subprocess.DEVNULL, "stdout": slave, "stderr": slave}
        shown = b""
        with subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams) as child:
            os.close(slave)
            with contextlib.suppress(OSError):
                while more := os.read(master, 65536):
                    shown += more
        os.close(master)
        # A line of progress is erased by the one that follows it.
        text = re.sub(r".*\x1b\[K", "", shown.decode().replace("\r\n", "\n"))
        return child.returncode, re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\r", "", text)

    def run_script(self, script):
        script = self.prepare(script)
        prefix = []
        if "sudo vdsoscope top " in script and os.geteuid() == 0:
            # Root would also sample the other tests' processes, and get advice about them that the page does not show.
            prefix = in_own_pid_namespace()
            # The namespace needs a service of its own. `read` waits for the line that says it has started.
            script = f"read < <(python3 shop.py {LONG_ENOUGH})\n{script}"
        return self.run(*prefix, tool("bash"), "-o", "pipefail", "-c", PRELUDE + script)

    def start_service(self):
        if not self.service:
            shutil.copy(PROGRAMS / "shop.py", self.folder)
            command = ["python3", "shop.py", LONG_ENOUGH]
            self.service = self.enter_context(running(*command, cwd=self.folder, env=self.environment))
        return self.service

    def start_java(self):
        (self.folder / "App.java").write_text(APP_JAVA)
        output_of("javac", "App.java", cwd=self.folder)
        self.service = self.enter_context(running(tool("java"), "App", "stay", cwd=self.folder))

    def remove_perf_maps(self):
        for path in self.folder.glob("*.pid"):
            Path(f"/tmp/perf-{path.read_text()}.map").unlink(missing_ok=True)

    def make_cgroup(self):
        """A new one below our own, with the service in it."""
        own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)
        mount = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/self/mounts").read_text(), re.M)
        if not own or not mount:
            pytest.skip("needs cgroup v2")
        folder = Path(mount[1] + own[1], f"vdsoscope-manual-{os.getpid()}")
        service = self.start_service()
        try:
            folder.mkdir()
            self.callback(self.remove_cgroup, folder)
            (folder / "cgroup.procs").write_text(str(service.pid))
        except OSError:
            pytest.skip("needs the right to make a cgroup")
        return str(folder)

    def remove_cgroup(self, folder):
        self.service.kill()
        wait_for(lambda: "populated 0" in (folder / "cgroup.events").read_text())
        folder.rmdir()

    def crash(self):
        def allow_cores():
            _, most = resource.getrlimit(resource.RLIMIT_CORE)
            resource.setrlimit(resource.RLIMIT_CORE, (most, most))

        shutil.copy(subject("crashing.c"), self.folder / "app")
        subprocess.run(["./app", "fine"], cwd=self.folder, preexec_fn=allow_cores, timeout=120)
        core_in(self.folder).rename(self.folder / "core")

    def backtrace(self):
        commands = ["-ex", "run", "-ex", "backtrace", "-ex", "info proc mappings"]
        return output_of("gdb", "-batch", "-nx", *commands, "--args", subject("crashing.c"), "fine", cwd=self.folder)

    def record_profile(self):
        command = [
            tool("perf"),
            "record",
            "-N",
            "-o",
            "perf.data",
            "-e",
            "cpu-clock:u",
            sys.executable,
            PROGRAMS / "shop.py",
            "0.5",
        ]
        need("perf")
        output_of(*command, cwd=self.folder, env=self.environment)
