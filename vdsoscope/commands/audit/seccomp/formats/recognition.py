"""Which format a text has, by its content or its file's name."""

import re
from collections.abc import Callable, Sequence

from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.formats import minijail, systemd
from vdsoscope.commands.audit.seccomp.formats.unit_files import UNIT_SUFFIXES
from vdsoscope.commands.audit.seccomp.subjects import Subject
from vdsoscope.errors import InputError

TextReader = Callable[[str, str | None, str, str | None, Sequence[Abi]], Subject]  # source, name, text, path, family

_START = 1 << 16  # of a text, in which its signs are looked for
_FIRST_LINE = re.compile(r"^[ \t]*+([^#;\s].*)", re.MULTILINE)
_UNIT_LINE = re.compile(r"^(\[(Unit|Service|Socket|Mount|Swap)\]|SystemCall[A-Za-z]+[ \t]*=)", re.MULTILINE)
_RUN_IT = "Start a program under it, and give that as --seccomp pid:PID."
# A sign at the start of a line, what the file is, and a remedy.
_LIKE_UNITS = (
    (r"\[Exec\]", "a systemd-nspawn settings file", _RUN_IT),
    (r"\[(Container|Kube|Pod)\]", "a Podman Quadlet file", "Give the profile that it names, or Podman's default one."),
)
_OTHERS = (
    (r"seccomp_(string|policy_file)\s*:", "an nsjail configuration", _RUN_IT),
    (r"POLICY\s+\w+\s*\{|[ \t]*(ALLOW|DENY|KILL|ERRNO\(\d+\))\s*\{", "a Kafel policy", _RUN_IT),
    (r"[12]\n(allow|deny|white|black)list", "an LXC seccomp policy", _RUN_IT),
    (r"seccomp(\.[\w.-]+)?( |$)|include \S+\.(inc|profile)$", "a Firejail profile", _RUN_IT),
    (r"# pseudo filter code start", "libseccomp's pseudo filter code", "Give what seccomp_export_bpf writes."),
    (r" ?line +CODE +JT +JF", "a listing of a BPF program", "Give the program's raw bytes."),
    (
        r"#?include <(tunables|abstractions)/|profile \S.{0,200}\{$",
        "an AppArmor profile",
        "AppArmor does not filter syscalls. Give the seccomp profile that is used with it.",
    ),
)


def _start(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text[:_START])


def _first_line(text: str) -> str:
    """That is neither blank nor a comment."""
    found = _FIRST_LINE.search(_start(text))
    return found[1] if found else ""


def _refuse(text: str, source: str, formats: Sequence[tuple[str, str, str]]) -> None:
    start = _start(text)
    for sign, what, remedy in formats:
        if re.search(f"^(?:{sign})", start, re.MULTILINE):
            raise InputError(f"{source} is {what}, which vdsoscope does not read", remedy)


def refuse_if_known(text: str, source: str) -> None:
    """For a text in which no filter was found: call it by its name, if it has one."""
    _refuse(text, source, _OTHERS)


def reader_of_file(text: str, source: str) -> TextReader | None:
    """None for JSON and YAML, and for whatever is not known."""
    if not text.strip():
        return None
    start = _start(text)
    first_line = _first_line(text)
    if source.endswith(UNIT_SUFFIXES) or _UNIT_LINE.search(start) or _UNIT_LINE.match(first_line):
        _refuse(text, source, _LIKE_UNITS)
        return systemd.read
    if minijail.is_policy(first_line):
        return minijail.read
    if source.endswith(".policy") and any(map(minijail.is_policy, _FIRST_LINE.findall(start))):
        return minijail.read
    return None


def reader_of_string(text: str, key: str) -> TextReader | None:
    """For a string in a manifest. Most units there have no filter, and `read: 1` may be anyone's YAML."""
    if "SystemCallFilter" in text and _UNIT_LINE.match(_first_line(text)):
        if any(re.search(f"^{sign}", text, re.MULTILINE) for sign, _, _ in _LIKE_UNITS):
            return None
        return systemd.read
    if key.endswith(".policy") and reader_of_file(text, key) is minijail.read:
        return minijail.read
    return None
