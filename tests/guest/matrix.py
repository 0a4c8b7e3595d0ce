"""The guests, what is true in each, and the commands that each runs."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fixtures.clock_sandbox import rule
from fixtures.subjects import build
from tests.commands.audit.sandboxes import ALLOW, DENY, answering, profile
from tests.commands.audit.sandboxes import rule as rule_of_profile
from tests.guest import arm64
from tests.guest.debian import CACHE, kernel
from tests.guest.qemu import boot
from tests.support import ROOT
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, KILL_PROCESS

N = 500
SIGNALS = 40
WARPED_DATE = 1_000_000_000
HABITS = ("rseq", "registers", "vectors", "sleep", "pause", "read", "ppoll")
PROFILE = profile(
    ALLOW,
    rule_of_profile(DENY, "clock_gettime", "gettimeofday"),
    rule_of_profile(DENY, "clock_getres", includes={"arches": ["arm64"]}),
)
MODES = {"count": ["-c"], "log": [], "callers": ["--by", "caller"], "stacks": ["-k"]}


@dataclass(frozen=True)
class Guest:
    arch: str
    version: str
    arguments: str = ""
    source: str = "tsc"

    def __str__(self):
        return " ".join(filter(None, (self.arch, self.version, self.arguments)))

    def setting(self, name, default=None):
        return dict(word.split("=") for word in self.arguments.split()).get(name, default)

    @property
    def machine(self):
        return {"amd64": "x86_64", "arm64": "aarch64"}[self.arch]

    @property
    def slow(self):
        return self.source not in ("tsc", "arch_sys_counter")

    @property
    def has_vdso(self):
        return self.setting("vdso") != "0"

    @property
    def runs_i386(self):
        return self.arch == "amd64" and self.setting("ia32_emulation") != "0"

    @property
    def has_i386_vdso(self):
        return self.runs_i386 and self.setting("vdso32") != "0"

    @property
    def thorough(self):
        """The slower checks run once for each kernel."""
        return self.arguments in ("", "kpti=1")

    @property
    def modes(self):
        """An architecture's two kernels share the ways to trace between them."""
        return ("log", "callers") if self.version == "6.1" else ("count", "stacks")

    @property
    def tries_top(self):
        return self.thorough or self.setting("clocksource") in ("hpet", "jiffies")

    @property
    def tries_service(self):
        return self.thorough or self.source == "jiffies"

    @property
    def tries_filters(self):
        return self.setting("clocksource") == "hpet"

    @property
    def tries_python(self):
        return str(self) == "arm64 6.1"

    @property
    def tries_symbols(self):
        return str(self) == "amd64 6.1"

    @property
    def tries_yama(self):
        return str(self) == "amd64 6.12"


# The slowest come first, so that no CPU is left waiting at the end.
GUESTS = [
    Guest("arm64", "6.1", "", "arch_sys_counter"),
    Guest("amd64", "6.1"),
    Guest("amd64", "6.12"),
    Guest("arm64", "6.12", "kpti=1", "arch_sys_counter"),
    Guest("arm64", "6.1", "clocksource=jiffies highres=off nohz=off kpti=0", "jiffies"),
    Guest("amd64", "6.1", "clocksource=hpet vsyscall=emulate pti=on", "hpet"),
    Guest("amd64", "6.12", "clocksource=acpi_pm vsyscall=xonly pti=off", "acpi_pm"),
    Guest("amd64", "6.1", "tsc=unstable vsyscall=xonly pti=off vdso32=0", "hpet"),
    Guest("amd64", "6.12", "tsc=unstable vsyscall=emulate pti=on ia32_emulation=0", "hpet"),
    Guest("amd64", "6.1", "vdso=0"),
    Guest("amd64", "6.12", "vdso=0 vdso32=0"),
]


def steps_that_could_harm(guest, programs):
    found = {"crash": ["trace", "-k", "--json", f"{programs}/fatal_call", "coarse"]}
    found["stack untraced"] = ["COMMAND", f"{programs}/stack_meter"]
    found["green"] = ["GREEN", f"{programs}/green_threads"]
    for mode in guest.modes:
        trace = ["trace", *MODES[mode], "--json"]
        found[f"stack {mode}"] = [*trace, f"{programs}/stack_meter"]
        found[f"moved {mode}"] = [*trace, f"{programs}/moving_vdso", "call", "move", "call", "unmap"]
        found |= {f"{kind} {mode}": [*trace, f"{programs}/interrupted", kind, SIGNALS] for kind in ("profile", "rain")}
    return found


def steps_of_warp(guest, programs):
    """The guest's user is root. Its year must be the same afterwards."""
    at = ["warp", "--at", f"@{WARPED_DATE}"]
    found = {"year": ["SHELL", "date +%Y"]}
    for suffix in ("", "32")[: 1 + guest.runs_i386]:
        found[f"warp agree{suffix}"] = [*at, "--rate", 10, f"{programs}/warped{suffix}", "agree"]
        if guest.thorough:
            found[f"warp set{suffix}"] = [*at, f"{programs}/warped{suffix}", "set"]
    if guest.setting("vsyscall"):
        found["warp vsyscalls"] = [*at, f"{programs}/warped", "vsyscalls"]
    if guest.thorough or guest.setting("clocksource") in ("hpet", "jiffies"):
        found["warp storm"] = [*at, f"{programs}/warped", "storm", SIGNALS]
    if guest.thorough:
        found["warp fault"] = [*at, f"{programs}/warped", "fault"]
        found["steering"] = ["STEERING", f"{programs}/steered"]
        found["skipping"] = ["warp", "--skip-idle", "sleep", 3600]
        found |= {f"seed {run}": ["warp", "--seed", 7, f"{programs}/drawing"] for run in (1, 2)}
        found["warp interrupt"] = [*at, "--rate", 100, f"{programs}/warped", "interrupt"]
    if guest.thorough or str(guest) == "amd64 6.1 vdso=0":
        waits = f"echo | {programs}/timed_waits"
        found["warp waits"] = [*at, "--rate", 500, "sh", "-c", f"{waits} 1000000 pestered"]
    return found | {"year after warp": found["year"]}


def _attaches(programs):
    return {
        "attach": ["ATTACH", f"{programs}/busy", 8],
        "first calls": ["FIRST_CALLS", f"{programs}/on_command"],
        "undisturbed": ["UNDISTURBED", f"{programs}/undisturbed", *HABITS],
    }


def steps_under_filters(programs):
    """Each starts the installed command afresh, as Python's own start is part of the trial."""
    command = Path(sys.executable).with_name("vdsoscope")
    refusing = ["COMMAND", f"{programs}/clock_sandbox", rule("x86_64", "clock_gettime", "EPERM"), "--", command]
    killing = ["COMMAND", f"{programs}/clock_sandbox", rule("x86_64", "clock_gettime", "kill-process"), "--", command]
    return {
        "refused doctor": [*refusing, "doctor", "--json"],
        "refused verify": [*refusing, "verify", "--json"],
        "killed doctor": [*killing, "doctor", "--json"],
    }


def steps(guest, programs):
    calls = f"{programs}/calls"
    found = {name: [name, "--json"] for name in ("verify", "doctor", "vvar", "maps", "audit", "symbols")}
    found |= {
        "doctor text": ["doctor"],
        "count": ["trace", "-c", "--json", calls, "mixed", N],
        "log": ["trace", "--json", "-T", calls, "mixed", N],
    }
    found["bench"] = ["bench", "--quick", "--json", *["--indirect"] * guest.thorough]
    if guest.thorough or guest.setting("vsyscall") == "xonly":
        calls_to_follow = (
            ("write", "clock_gettime:monotonic", "clock_gettime:2") if guest.thorough else ("gettimeofday",)
        )
        found |= {f"path {call}": ["kernel-path", call, "--json"] for call in calls_to_follow}
        found["instances"] = [
            "SHELL",
            (
                "/tmp/busybox mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing; "
                "ls instances; cat current_tracer"
            ),
        ]
    found["all"] = ["trace", "--all", "--json", f"{programs}/others", "in_turn", 3]
    if guest.setting("vsyscall"):
        found["vsyscalls"] = ["trace", "--all", "-c", "--json", f"{programs}/others", "vsyscall", N]
    if guest.has_vdso:
        found |= {"known layout": ["WITHOUT_BTF"], "fields": ["disasm", "clock_gettime"]}
        found["stepped"] = ["disasm", "clock_gettime:MONOTONIC", "--json"]
        found["vvar of a namespace"] = ["BESIDE_TIMENS", "vvar", "--json", "--pid"]
        found |= {f"namespace {name}": ["TIMENS", name, "--json"] for name in ("vvar", "doctor", "verify")}
    if guest.has_vdso:
        found["core"] = ["SHELL", f"cd /tmp; ulimit -c unlimited; {programs}/crashing timespec abort; mv core* crashed"]
        found["where"] = ["where", "--json", "/tmp/crashed"]
    if guest.arch == "amd64":
        found["verify i386"] = ["verify", "--abi", "i386", "--json"]
    if guest.runs_i386:
        found["count i386"] = ["trace", "-c", "--json", f"{programs}/calls32", "mixed", N]
        found["log i386"] = ["trace", "--json", f"{programs}/calls32", "mixed", N]
    if guest.thorough:
        for scenario in ("threads", "forks", "spawns"):
            found[scenario] = ["trace", "--by", "thread", "--json", calls, scenario, N]
        found["diff"] = ["diff", "live", kernel(guest.arch, guest.version) / "vmlinuz", "--json"]
        found["audit others"] = ["audit", "--json", *sorted(Path(programs).glob("others*"))]
        # The hook waits 5 s for an answer, and an emulated first read of the files can take longer.
        found["warm-up"] = ["trace", "--by", "caller", "--json", calls, "loop", 1]
        found["callers"] = ["trace", "--by", "caller", "--json", calls, "threads", N]
        found["go callers"] = ["trace", "--by", "caller", "--json", f"{programs}/now", N]
        # A whole stack needs more files than the warm-up has read. Each run gives them another 5 s.
        found["folded"] = ["trace", "--format", "folded", "sh", "-c", f"{calls} signals {4 * N}; " * 5]
        found |= {
            name: ["trace", "--all", "-c", "--json", f"{programs}/others", name, N] for name in ("uring", "polled")
        }
        found["hidden"] = ["trace", "-c", "--json", "--no-vdso", calls, "forks", N]
        found["stepped in namespace"] = ["TIMENS", "disasm", "clock_gettime:BOOTTIME", "--json"]
        found["stepped cpu time"] = ["disasm", "clock_gettime:PROCESS_CPUTIME_ID", "--json"]
        if guest.version != "6.1":
            found["stepped getrandom"] = ["disasm", "getrandom", "--run", "--json"]
        if guest.has_i386_vdso:
            found["stepped i386"] = ["disasm", "clock_gettime64:MONOTONIC", "--abi", "i386", "--json"]
        found["namespace log"] = ["TIMENS", "trace", "--json", calls, "mixed", 5]
        found["go"] = ["trace", "--by", "thread", "--json", f"{programs}/now", 20 * N]
        found |= steps_that_could_harm(guest, programs)
    if guest.tries_service:
        found["service"] = ["SERVICE", f"{programs}/service"]
    if guest.tries_symbols:
        found["named dump"] = ["dump", "--symbols", "--json", "-o", "/tmp/named.so"]
        found["named info"] = ["info", "--json", "--file", "/tmp/named.so"]
    found["profile"] = ["PROFILE", json.dumps(PROFILE), "audit", "--json", "--seccomp"]
    if guest.thorough:
        (abi, _) = FAMILIES[guest.machine]
        kills_restarts = answering("restart_syscall", KILL_PROCESS, abi).hex()
        found["filtered sleepers"] = ["SLEEPERS", f"{programs}/filtered", kills_restarts, "epoll", "nap", "traced nap"]
    if guest.tries_filters:
        found |= steps_under_filters(programs)
    if guest.tries_python:
        python = ["-e", "clock_gettime:boottime", "--", "/usr/bin/python3", f"{programs}/source/python_callers.py"]
        found["python callers"] = ["trace", "--by", "caller", "--json", *python]
        found["python stacks"] = ["trace", "--format", "folded", *python]
    if guest.tries_yama:
        found["yama"] = ["YAMA", f"{programs}/calls", f"{programs}/daemon"]
        found["paranoia"] = ["PARANOIA", f"{programs}/spender"]
    if guest.tries_top:
        found["top"] = ["TOP", f"{programs}/spender", *[f"{programs}/spender32"] * guest.runs_i386]
    found |= steps_of_warp(guest, programs)
    found = {name: list(map(str, words)) for name, words in found.items()}
    return found | (_attaches(programs) if guest.thorough else {})


def survey(guest):
    kernel(guest.arch, guest.version)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="survey-") as name:
        work = Path(name)
        if guest.arch == "arm64":
            programs, python = arm64.subjects(), "python3"
            arm64.install(work)
        else:
            programs, python = work, f"PYTHONPATH={ROOT} {sys.executable}"
            for subject, flags in {**arm64.SUBJECTS, "daemon": (), "clock_sandbox": ()}.items():
                shutil.copy(build(f"{subject}.c", *flags), work / subject)
            shutil.copy(build("calls.c", "-m32"), work / "calls32")
            shutil.copy(build("spender.c", "-m32"), work / "spender32")
            shutil.copy(build("warped.c", "-m32"), work / "warped32")
            shutil.copy(build("now.go"), work / "now")
        shutil.copy(Path(__file__).with_name("survey.py"), work)
        (work / "steps.json").write_text(json.dumps(steps(guest, programs)))
        boot(guest.arch, guest.version, guest.arguments, f"{python} {work}/survey.py {work}")
        return json.loads((work / "results.json").read_text())
