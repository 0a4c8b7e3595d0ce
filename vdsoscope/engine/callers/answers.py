"""Answer the hook's questions, and name the frames afterwards. The hook knows a site by its number."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Base, Frame, StepFlag
from vdsoscope.engine.callers.cpython.interpreters import Interpreters
from vdsoscope.engine.callers.generated import GeneratedCode
from vdsoscope.engine.callers.native import NativeObject, NativeSite
from vdsoscope.engine.callers.objects import Objects
from vdsoscope.engine.callers.place import Place, Snapshot
from vdsoscope.engine.callers.sites import Finding, FixedSite, Site, Skips
from vdsoscope.engine.callers.texts import text_of
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.process import Process, status_of
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.caching import cached_method
from vdsoscope.programs.unwinding import FROM_CFA, FROM_FRAME, FROM_STACK, Step
from vdsoscope.values import Address

_TOO_DEEP = f"[deeper than {protocol.DEEPEST_STACK} frames]"
_UNKNOWN = Caller(None, None, None)
_BASES = {FROM_STACK: Base.STACK_POINTER, FROM_FRAME: Base.FRAME_POINTER, FROM_CFA: Base.CFA}
_OF_A_RUNTIME = StepFlag.MAY_SERVE_SCRIPT | StepFlag.IS_GENERATED
_CODE_CHECKED = 4  # bytes
_AT_BASE, _AT_ENTRY, _AT_RANDOM = 7, 9, 25
_MOST_SNAPSHOTS, _MOST_THREADS = 64, 1024


def _for_the_hook(frame: int, step: Step | None, flags: int = 0) -> protocol.Step:
    answer = protocol.Step(frame=frame, flags=flags)
    places = [step.cfa, step.returns_to or step.cfa, step.frame or step.cfa] if step else []
    if not step or any(abs(offset) >= 1 << 31 for _, offset in places):
        answer.flags |= StepFlag.IS_UNKNOWN
        return answer
    answer.cfa, answer.return_address, answer.frame_pointer = (
        protocol.Place(offset=offset, base=_BASES[base]) for base, offset in places
    )
    answer.flags |= StepFlag.IS_OUTERMOST * (not step.returns_to) | StepFlag.FRAME_POINTER_IS_SAVED * bool(step.frame)
    answer.flags |= StepFlag.CFA_IS_STORED * step.cfa_is_stored | StepFlag.IS_SIGNAL_FRAME * step.is_signal
    answer.flags |= StepFlag.RETURNS_BY_LINK * step.returns_by_link
    return answer


class Callers:
    """Nothing here depends on reading a process's memory, which Yama may allow to its tracer alone."""

    def __init__(
        self,
        vdso_images: Sequence[bytes] = (),
        for_syscalls: bool = False,
        skip: Sequence[str] = (),
        is_native: bool = False,
    ) -> None:
        self._for_syscalls, self._skips = for_syscalls, Skips(tuple(skip))
        self._objects = Objects(vdso_images)
        self._generated = GeneratedCode(self._objects, is_native)
        self._interpreters = Interpreters(self._objects, self._skips, is_native)
        self._numbers: dict[Site, int] = {}
        self._sites: list[Site] = []
        self._of_the_system: set[int] = set()  # numbers of the sites that a syscall only passes through
        self._leading_on: set[int] = set()  # numbers of the sites that may only serve a script
        self._descriptions: dict[object, protocol.ProcessDescription] = {}
        self._snapshots: dict[tuple[int, str | None], Snapshot] = {}  # the one that was used last comes last
        self._process_of = functools.lru_cache(_MOST_THREADS)(lambda serial, tid: status_of(tid).get("Tgid"))
        self._in_file = cached_method(self._find_in_file)

    def prepare(self, pid: int, names_early: bool) -> protocol.ProcessDescription:
        """Read a running process's tables before it is hooked, so that the first answers come quickly.

        Source lines are slow to read. They are left until after the detach, unless frames are named before that.
        """
        with contextlib.suppress(VdsoscopeError, OSError):
            process = Process(pid)
            # The forks of one process have the same vector, and so the same libraries at the same addresses.
            vector = process.auxv()
            origin = os.stat(f"{process.folder}/exe").st_ino, *vector
            if origin not in self._descriptions:
                self._descriptions[origin] = self._read_ahead(process, dict(vector), names_early or bool(self._skips))
            return self._descriptions[origin]
        return protocol.ProcessDescription()

    def _read_ahead(self, process: Process, vector: dict[int, int], needs_lines: bool) -> protocol.ProcessDescription:
        maps = process.maps()
        for line in (line for line in maps if "x" in line.perms and line.inode):
            with contextlib.suppress(VdsoscopeError, OSError, Damaged):
                if found := self._objects.at(process, line):
                    found.prepare(needs_lines)
        self._generated.prepare(process)
        description = protocol.ProcessDescription(
            loader_base=vector.get(_AT_BASE, 0),
            entry_point=vector.get(_AT_ENTRY, 0),
            random_bytes_address=vector.get(_AT_RANDOM, 0),
            loader_count_address=self._objects.loader_count(process, maps, None),
            interpreter=self._interpreters.prepare(process),
        )
        if layout := self._interpreters.layout(description.interpreter):
            description.layout = layout
        return description

    def _number(self, site: Site) -> int:
        if site not in self._numbers:
            self._numbers[site] = Frame.FIRST_REAL + len(self._sites)
            self._sites.append(site)
        return self._numbers[site]

    def _place(self, question: protocol.StepMessage) -> Place:
        """An arena's serial number tells a process's programs apart, and its forks share it."""
        pc = question.return_address
        key = question.serial, self._process_of(question.serial, question.tid)
        old = self._snapshots.pop(key, None)
        lasting = old.lasting if old else {}
        line = next((line for line in lasting if line.start < pc <= line.end), None)
        if old and line:
            self._snapshots[key] = old
            return Place(old, line, pc, lasting[line], lasting[line].linked(line, pc))
        process = Process(question.tid)
        snapshot = self._snapshots[key] = Snapshot(process, process.maps(), lasting)
        if len(self._snapshots) > _MOST_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]
        line = next(line for line in snapshot.maps if line.start < pc <= line.end and "x" in line.perms)
        holder = self._objects.at(process, line)
        return Place(snapshot, line, pc, holder, holder.linked(line, pc) if holder else None)

    def _loader_count(self, place: Place, finding: Finding) -> int:
        """Where the hook is to look whether this code may have been replaced; 0 if it stays, or nothing tells."""
        snapshot, holder = place.snapshot, place.holder
        if place.line in snapshot.lasting:
            return 0
        # Neither the program, nor libc, nor a runtime that generates code is ever unloaded.
        stays = bool(finding.flags & _OF_A_RUNTIME) and not finding.may_be_unloaded
        stays |= bool(holder and (holder.is_libc or holder.name == os.readlink(f"{place.process.folder}/exe")))
        address = 0 if stays else self._objects.loader_count(place.process, place.maps, place.line)
        if holder and not address and (stays or self._objects.loader_count(place.process, place.maps, None)):
            snapshot.lasting[place.line] = holder
        return address

    def _find_in_file(self, holder: NativeObject, linked: int) -> Finding:
        return holder.finding(linked, self._skips, self._for_syscalls)

    def _finding(self, place: Place) -> Finding:
        line, pc = place.line, place.pc
        if place.holder and place.linked is not None:
            finding = self._in_file(place.holder, place.linked)
        elif line.inode:
            finding = Finding(FixedSite(Caller(None, line.name, Address(pc - line.start + line.offset - 1))), None)
        else:
            finding = Finding(FixedSite(Caller(None, None, Address(pc - 1))), None)
        return self._generated.adjust(place, finding)

    def step(self, question: protocol.StepMessage) -> protocol.Step:
        try:
            place = self._place(question)
            finding = self._finding(place)
            count_address = self._loader_count(place, finding)
            finding = self._interpreters.adjust(place, finding)
        except (VdsoscopeError, OSError, StopIteration):
            return _for_the_hook(Frame.LOST, None)
        answer = _for_the_hook(self._number(finding.site), finding.step, finding.flags)
        if finding.flags & StepFlag.IS_SYSTEM:
            self._of_the_system.add(answer.frame)
        if finding.flags & _OF_A_RUNTIME:
            self._leading_on.add(answer.frame)
        answer.loader_count_address, answer.interpreter = count_address, finding.interpreter
        if "r" in place.line.perms and place.pc - place.line.start >= _CODE_CHECKED and place.line.inode:
            answer.flags |= StepFlag.HAS_CODE  # which the tracer fills in
        return answer

    def layout(self, interpreter: int) -> bytes:
        """Nothing for a number that we have not given out."""
        layout = self._interpreters.layout(interpreter)
        return bytes(layout) if layout else b""

    def step_in_python(self, code: protocol.CodeMessage, texts: bytes) -> protocol.Step:
        finding = self._interpreters.finding(code, texts)
        if finding is None:
            return protocol.Step(frame=Frame.LOST)
        return protocol.Step(frame=self._number(finding.site), flags=finding.flags)

    def _site(self, frame: int) -> Site:
        """The program can overwrite the numbers."""
        index = frame - Frame.FIRST_REAL
        return self._sites[index] if 0 <= index < len(self._sites) else FixedSite(_UNKNOWN)

    def refresh(self) -> None:
        """Before the frames of a report are named: a runtime may have named more of its code since the last."""
        self._generated.refresh()

    def caller(self, stack: Sequence[int], is_syscall: bool = False) -> Caller:
        """Of some frames that are given outermost first, the innermost that is no wrapper. A script's goes first."""
        while is_syscall and len(stack) > 1 and stack[-1] in self._of_the_system:
            stack = stack[:-1]
        sites = [self._site(number) for number in reversed(stack)]
        may_lack_script = stack[0] == Frame.CUT_SHORT and not self._leading_on.isdisjoint(stack)
        return next(self._candidates(sites, may_lack_script), None) or sites[-1].frames()[-1]

    def _candidates(self, sites: list[Site], may_lack_script: bool) -> Iterator[Caller]:
        """The best first. A file's lines, which may be slow to read, are not asked for until they are needed."""
        others = [(site, frame) for site in sites if not isinstance(site, NativeSite) for frame in site.frames()]
        scripts = [(site, frame) for site, frame in others if frame.language != "native" and frame not in self._skips]
        yield from (frame for site, frame in scripts if not site.is_wrapper(frame))
        if may_lack_script:
            return  # the user's own frame may lie in the part of the stack that is missing
        # A runtime's own script, such as its timers, says more than the machine code under it.
        yield from (frame for _, frame in scripts)
        for site in sites:
            if not (isinstance(site, NativeSite) and site.only_passes_on):
                yield from (each for each in site.frames() if not site.is_wrapper(each) and each not in self._skips)

    def frames(self, stack: Sequence[int]) -> tuple[Caller, ...]:
        """Outermost first, as they are given."""
        return tuple(frame for number in stack for frame in reversed(self._site(number).frames()))

    def labels(self, stack: Sequence[int]) -> tuple[str, ...]:
        """One for each of `frames`."""
        labels = tuple(map(str, self.frames(stack)))
        return (_TOO_DEEP, *labels[1:]) if stack[0] == Frame.TOO_DEEP else labels

    def text(self, frame: int, as_json: bool) -> bytes:
        if frame == Frame.TOO_DEEP and not as_json:
            return f"\n > {_TOO_DEEP}".encode()
        return text_of(self._site(frame).frames(), as_json)

    def unused_skips(self) -> list[str]:
        """Once the callers of a report have been named."""
        return [pattern for pattern in dict.fromkeys(self._skips.patterns) if pattern not in self._skips.matched]

    def notes(self) -> list[str]:
        return [*self._objects.notes(), *self._interpreters.notes(), *self._generated.notes()]
