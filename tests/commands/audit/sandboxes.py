"""Profiles and programs for the seccomp tests, and what the kernel does under them."""

import json
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support import MACHINE, subject, tool
from vdsoscope.commands.audit.seccomp.filters import FAMILIES

ALLOW, DENY, KILL = "SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO", "SCMP_ACT_KILL_PROCESS"
NATIVE, COMPAT = FAMILIES[MACHINE]
BOTH = [NATIVE.in_profile, COMPAT.in_profile]
OLD_CALLS = ["clock_gettime", "clock_getres", "gettimeofday", "time", "getcpu", "getrandom"]


def rule(action, *names, **more):
    return {"names": list(names), "action": action, **more}


def profile(default, *rules, **more):
    return {"defaultAction": default, **more, "syscalls": list(rules)}


def manifest(name, spec):
    return {"kind": "SeccompProfile", "metadata": {"name": name}, "spec": spec}


def save(folder, content, name="profile.json"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def assembled(*instructions):
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in instructions)


def answering(syscall, value, abi=NATIVE):
    """A program that returns `value` for one syscall, and allows all else."""
    checks = (0x20, 0, 0, 4), (0x15, 0, 3, abi.audit_arch), (0x20, 0, 0, 0), (0x15, 0, 1, abi.numbers[syscall])
    return assembled(*checks, (0x06, 0, 0, value), (0x06, 0, 0, 0x7FFF0000))


def compiled(*paths):
    """By libseccomp. The program of a profile that it refuses does not exist."""
    command = ["/usr/bin/python3", "-I", Path(__file__).with_name("libseccomp_compiler.py"), *paths]
    done = subprocess.run([tool(command[0]), *command[1:]], capture_output=True, text=True)
    if done.returncode and subprocess.run([*command[:2], "-c", "import seccomp"], capture_output=True).returncode:
        pytest.skip("needs python3-seccomp")
    assert done.returncode == 0, done.stderr
    return [Path(f"{path}.bpf") for path in paths]


def filtered(abi=NATIVE):
    return subject("filtered.c", *["-m32"] * (abi.name == "i386"))


def kernel_says(job, programs, lines=((0, 0, 0),), abi=NATIVE):
    """For each line an errno, 0, or "signal N"."""
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    done = subprocess.run([filtered(abi), job, *programs], input=text, capture_output=True, text=True, check=True)
    return [int(line) if line.isdigit() else line for line in done.stdout.splitlines()]
