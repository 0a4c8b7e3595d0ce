"""From each kind of source to the filters that are to be judged."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import bpf, documents, pitfalls
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, Abi, Filter, Strict, allows, may_allow
from vdsoscope.commands.audit.seccomp.profile import Profile
from vdsoscope.commands.audit.seccomp.rules import RuleFilter, with_bases
from vdsoscope.errors import InputError, UnavailableError

BPF, PROCESS = "bpf", "process"
_MOST_TIDS_NAMED = 4


class Subject(NamedTuple):
    source: str
    name: str | None
    format: str
    filter: Filter | None  # None for threads that have none
    abis: Sequence[Abi]
    warnings: Sequence[str] = ()
    holds_ring: bool = False
    has_counter: bool = True
    missing_base: str | None = None
    allows_by_default: bool = False


def of_profile(
    source: str, profile: Profile, others: Sequence[Profile], family: Sequence[Abi], speller: pitfalls.Speller
) -> Subject:
    chain = with_bases(profile, others)
    filter = RuleFilter(chain, family)
    warnings = pitfalls.warnings_of(chain, family, filter, speller)
    subject = Subject(source, profile.name, profile.format, filter, filter.abis, warnings)
    return subject._replace(missing_base=chain[-1].base_name, allows_by_default=allows(filter.default))


def _abis_of(stack: bpf.Stack, own: Abi, family: Sequence[Abi]) -> tuple[list[Abi], list[str]]:
    """The ABIs whose programs can run at all under it, and warnings."""
    if not stack.checks_architecture():
        return [own], [
            f"It never checks the architecture, and is judged for {own.name}. "
            "A program can get round it with another ABI's syscall numbers."
        ]
    for candidates in (family, *FAMILIES.values()):
        if abis := [abi for abi in candidates if any(map(may_allow, stack.outcomes_of_any_syscall(abi)))]:
            if candidates == family:
                return sorted(abis, key=lambda abi: abi != own), []
            return abis, [f"It allows no syscall of this machine, and is judged for {abis[0].name}."]
    return [own], ["It allows no syscall of x86 or Arm: it may be meant for another architecture."]


def of_program(source: str, raw: bytes, family: Sequence[Abi]) -> Subject:
    if raw.startswith(b"\x7fELF"):
        raise InputError(f"{source} is an ELF file, not a seccomp filter", "To audit a program, leave out --seccomp.")
    try:
        stack = bpf.Stack([bpf.parse(raw)])
    except bpf.BadProgram as error:
        raise InputError(
            f"{source} is not text, nor a BPF program that seccomp takes: {error}", documents.REMEDY
        ) from None
    return Subject(source, None, BPF, stack, *_abis_of(stack, family[0], family))


def _threads_name(tids: list[int]) -> str:
    named = ", ".join(map(str, sorted(tids)[:_MOST_TIDS_NAMED]))
    if len(tids) > _MOST_TIDS_NAMED:
        named += f" and {len(tids) - _MOST_TIDS_NAMED:,} more"
    return f"thread {named}" if len(tids) == 1 else f"threads {named}"


def _stack_from_kernel(source: str, programs: Sequence[bytes]) -> bpf.Stack:
    try:
        return bpf.Stack([bpf.parse(program) for program in programs])
    except bpf.BadProgram as error:
        raise UnavailableError(
            f"this kernel runs a filter for {source} that vdsoscope cannot follow: {error}", "Audit its profile."
        ) from None


def of_process(source: str, family: Sequence[Abi]) -> list[Subject]:
    """One for each set of threads that are confined alike."""
    from vdsoscope.commands.audit.seccomp import process

    if not re.fullmatch("pid:[0-9]{1,10}", source):
        raise InputError(f"'{source}' names no pid", "Write it as pid:1234. Find the one you mean with ps or pgrep.")
    found = process.read_process(int(source.removeprefix("pid:")), family)
    subjects = []
    for confinement, tids in found.threads.items():
        name = _threads_name(tids) if len(found.threads) > 1 else None
        subject = Subject(source, name, PROCESS, None, [found.abi], holds_ring=found.holds_ring)
        if confinement.mode == process.FILTERED:
            stack = _stack_from_kernel(source, confinement.programs)
            abis, warnings = _abis_of(stack, found.abi, family)
            subject = subject._replace(filter=stack, abis=abis, warnings=warnings + found.warnings)
        elif confinement.mode == process.STRICT:
            warning = "It is in strict mode: any syscall but read, write, exit and sigreturn kills it."
            has_counter = family != FAMILIES["x86_64"]
            if not has_counter:
                warning += " That forbids rdtsc too, so reading a fine clock from the TSC ends in SIGSEGV."
            subject = subject._replace(filter=Strict(), warnings=[warning], has_counter=has_counter)
        else:
            subject = subject._replace(warnings=["It has no seccomp filter, so nothing is denied."])
        subjects.append(subject)
    return subjects
