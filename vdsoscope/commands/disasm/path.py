"""Step a real call, and describe the path that it took."""

import dataclasses
import time

from vdsoscope.arch.base import signed
from vdsoscope.calls import FUNCTIONS, Function, clock_name, parse_call, short_name, why_left_alone
from vdsoscope.commands.disasm.arithmetic import Fields, arithmetic_of
from vdsoscope.commands.disasm.notes import Narrator
from vdsoscope.commands.disasm.reasons import why_no_syscall, why_syscall
from vdsoscope.commands.disasm.replay import Executed, replay, returned
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.caller import Pointer
from vdsoscope.host.machine import await_calibrated_clock
from vdsoscope.host.stepping import Recording, record
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.debug_file import DebugFile
from vdsoscope.listing.fields import field_names
from vdsoscope.listing.results import Disassembly, SteppedCall

LIVE_ATTEMPTS = 8
_COPY_ATTEMPTS = 4  # a copy fails only if it was taken while the kernel held the seqlock
_MOST_STOPS = 500  # for a live clock: several passes
_MOST_STOPS_AT_ALL = 10_000
_ARGUMENTS = {
    "timespec": Pointer(0),
    "timespec64": Pointer(0),
    "timeval": Pointer(0),
    "cpu": Pointer(0),
    "node": Pointer(4),
    "buffer": Pointer(2048),  # past the memory that the probe reports
    "length": 32,
}


def _output_places(function: Function, word: int) -> dict[str, tuple[int, int]]:
    """Offset and size, by name."""
    if "cpu" in function.arguments:
        return {"cpu": (0, 4), "node": (4, 4)}
    if "timeval" in function.arguments:
        return {"tv_sec": (0, word), "tv_usec": (word, word)}
    size = 8 if "timespec64" in function.arguments else word
    return {"tv_sec": (0, size), "tv_nsec": (size, size)} if function.takes_clock else {}


def _one_pass(vdso: Vdso, function: Function, clock: int | None) -> tuple[Recording, list[Executed], int]:
    """A call during which its data stood still, and how many calls before it were not so lucky."""
    arguments = tuple((clock or 0) if name == "clock" else _ARGUMENTS.get(name, 0) for name in function.arguments[:3])
    secret = function.name == "getrandom"
    for attempt in range(LIVE_ATTEMPTS + _COPY_ATTEMPTS):
        on_copy = attempt >= LIVE_ATTEMPTS
        recording = record(
            vdso, function.name, arguments, _MOST_STOPS_AT_ALL if on_copy or secret else _MOST_STOPS, on_copy
        )
        if recording and (path := replay(vdso, recording, secret)):
            return recording, path, attempt
    raise UnavailableError(
        f"{function.name} did not return within {_MOST_STOPS_AT_ALL:,} instructions", "Look at 'vdsoscope vvar'."
    )


def _field_names(vdso: Vdso) -> dict[int, str]:
    try:
        return field_names(vdso) or {}
    except UnavailableError:  # naming needs the counter, and a coarse clock's path does not
        return {}


def run_call(vdso: Vdso, call: str, syntax: str, debug_file: DebugFile | None) -> Disassembly:
    """`call` is FUNCTION[:CLOCK], and `vdso` is this machine's."""
    symbol = call.partition(":")[0].strip()
    if short_name(symbol) in vdso.by_short_name and short_name(symbol) not in FUNCTIONS:
        raise InputError(f"{symbol} cannot be run ({why_left_alone(symbol)})", "Leave out --run to list its code.")
    name, clock = parse_call(call, [name for name in FUNCTIONS if name in vdso.by_short_name])
    function = FUNCTIONS[name]
    assumed = function.takes_clock and clock is None
    clock = time.CLOCK_MONOTONIC if assumed else clock
    listing = list_code(vdso, name, syntax, debug_file)
    await_calibrated_clock()
    recording, path, discarded = _one_pass(vdso, function, clock)

    result = returned(vdso, recording, 8 * vdso.arch.word if function.result == "long" else 32)
    places = _output_places(function, vdso.arch.word) if result >= 0 else {}
    outputs = {
        output: signed(int.from_bytes(recording.memory[at : at + size], "little"), 8 * size)
        for output, (at, size) in places.items()
    }
    fields = Fields(vdso, _field_names(vdso), recording.data_before, path)
    addresses = {recording.memory_address + at: output for output, (at, _) in places.items()}
    steps = Narrator(fields, recording, addresses).steps(listing, path, syntax == "att")
    entry = next((n for n, each in enumerate(path) if each.syscall), None)
    if entry is None:
        counter = next((each.value for each in reversed(path) if each.insn.counter), None)
        reason, arithmetic = why_no_syscall(name, fields, path), arithmetic_of(fields, counter, outputs)
    else:
        reason, arithmetic = why_syscall(clock, fields, path[:entry]), None
        if branches := [n for n in range(entry) if path[n].taken is not None]:
            steps[branches[-1]] = dataclasses.replace(steps[branches[-1]], decides=True)
    stepped = SteppedCall(
        function=name,
        clock=None if clock is None else clock_name(clock),
        clock_assumed=assumed,
        returned=result,
        outputs=outputs,
        syscalls=tuple(each.syscall for each in path if each.syscall),
        reason=reason,
        arithmetic=arithmetic,
        discarded=discarded,
        on_copy=recording.image != recording.vdso,
    )
    return dataclasses.replace(listing, path=tuple(steps), call=stepped)
