"""From each kind of source to the filters that are to be judged."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import bpf, documents, pitfalls
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, Abi, Filter, Strict, every_abi, may_allow
from vdsoscope.commands.audit.seccomp.profile import Profile
from vdsoscope.commands.audit.seccomp.readings import AnyRuntime
from vdsoscope.commands.audit.seccomp.rules import possible_bases, with_bases
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.gates import Gap

BPF, PROCESS = "bpf", "process"
_MOST_TIDS_NAMED = 4


def title_of(source: str, name: str | None) -> str:
    return f"{name} in {source}" if name else source


class Subject(NamedTuple):
    source: str
    name: str | None
    format: str
    filter: Filter | None  # None for threads that have none
    abis: Sequence[Abi]
    warnings: Sequence[str] = ()
    gaps: Sequence[Gap] = ()
    holds_ring: bool | None = False  # None if that could not be seen
    has_counter: bool = True
    checks_architecture: bool = True  # if not, what it denies to any ABI but the first is an accident
    advise: Callable[[Sequence[str]], str] | None = None  # how to allow these syscalls, where --fix cannot edit
    also_read: Sequence[str] = ()  # the other files of a unit

    @property
    def title(self) -> str:
        return title_of(self.source, self.name)


def _gaps_of_bases(chain: Sequence[Profile], others: Sequence[Profile]) -> Iterator[Gap]:
    """A base can open io_uring, and can deny whatever the profile's own rules leave to its default."""
    for profile in chain:
        bases = possible_bases(profile, chain[0].namespace, others)
        if profile.base_name and not bases:
            reason = f"its base profile, {profile.base_name}, was not given"
            yield Gap(profile.label, reason, "Add the file of the base profile with another --seccomp.")
        elif any((base.rules, base.base_name) != (bases[0].rules, bases[0].base_name) for base in bases[1:]):
            reason = f"its base profile, {profile.base_name}, has conflicting definitions, and only the first was used"
            yield Gap(profile.label, reason, "Give just one of them at a time.")


def of_profile(
    source: str, profile: Profile, others: Sequence[Profile], family: Sequence[Abi], speller: pitfalls.Speller
) -> Subject:
    chain = with_bases(profile, others)
    filter = AnyRuntime(chain, family)
    warnings = pitfalls.warnings_of(chain, family, speller)
    gaps = [*profile.gaps, *_gaps_of_bases(chain, others)]
    return Subject(source, profile.name, profile.format, filter, filter.abis, warnings, gaps)


def _with_stack(subject: Subject, stack: bpf.Stack, family: Sequence[Abi]) -> Subject:
    """The subject's own ABI is joined by all others whose programs the filter lets run."""
    own = subject.abis[0]
    subject = subject._replace(filter=stack)
    if not stack.checks_architecture():
        # Every ABI has some number that it allows, so ask for syscalls that matter.
        others = [
            abi
            for abi in every_abi(family)
            if abi != own
            and any(map(may_allow, stack.outcomes(abi, "exit_group") | stack.outcomes(abi, "io_uring_setup")))
        ]
        warning = "The filter never checks the architecture, so a program can evade it with another ABI's syscalls."
        return subject._replace(abis=[own, *others], warnings=[warning], checks_architecture=False)
    for candidates in (family, *FAMILIES.values()):
        if abis := [abi for abi in every_abi(candidates) if stack.may_allow_any_syscall(abi)]:
            if candidates == family:
                return subject._replace(abis=sorted(abis, key=lambda abi: abi != own))
            warning = f"The filter allows no syscall of this machine, so it was checked for {abis[0].name}."
            return subject._replace(abis=abis, warnings=[warning])
    reason = "it allows no syscall of x86 or Arm, so it may be meant for another architecture"
    return subject._replace(gaps=[Gap(subject.title, reason, "Audit the profile that it was made from.")])


def of_program(source: str, raw: bytes, family: Sequence[Abi]) -> Subject:
    if raw.startswith(b"\x7fELF"):
        raise InputError(f"{source} is an ELF file, not a seccomp filter", "To audit a program, leave out --seccomp.")
    try:
        stack = bpf.Stack([bpf.parse(raw)])
    except bpf.BadProgram as error:
        raise InputError(f"{source} is not text, nor a valid seccomp BPF program: {error}", documents.REMEDY) from None
    return _with_stack(Subject(source, None, BPF, None, family[:1]), stack, family)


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
            f"this kernel runs a filter for {source} that vdsoscope cannot interpret: {error}", "Audit its profile."
        ) from None


def of_process(source: str, family: Sequence[Abi]) -> list[Subject]:
    """One for each set of threads that are confined alike."""
    from vdsoscope.commands.audit.seccomp import process

    if not re.fullmatch("pid:[0-9]{1,10}", source):
        raise InputError(
            f"'{source}' is not a valid pid", "Write it as pid:1234. Find the one you mean with ps or pgrep."
        )
    found = process.read_process(int(source.removeprefix("pid:")), family)
    subjects = []
    for confinement, tids in found.threads.items():
        name = _threads_name(tids) if len(found.threads) > 1 or found.gaps else None
        subject = Subject(source, name, PROCESS, None, [found.abi], holds_ring=found.holds_ring)
        if confinement.mode == process.FILTERED:
            subject = _with_stack(subject, _stack_from_kernel(source, confinement.programs), family)
        elif confinement.mode == process.STRICT:
            warning = "The process is in strict mode: any syscall but read, write, exit and sigreturn kills it."
            has_counter = family != FAMILIES["x86_64"]
            if not has_counter:
                warning += " Strict mode also disables rdtsc, so a clock read that uses the TSC ends in SIGSEGV."
            subject = subject._replace(filter=Strict(), warnings=[warning], has_counter=has_counter)
        else:
            subject = subject._replace(warnings=["It has no seccomp filter, so nothing is denied."])
        subjects.append(subject._replace(gaps=[*subject.gaps, *found.gaps]))
    return subjects
