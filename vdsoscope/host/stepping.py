"""Single-step one vDSO call in a child. native/probe/step.c is the other end."""

import ctypes
import signal
import struct
import subprocess
from typing import NamedTuple

from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import Pointer
from vdsoscope.host.helpers import describe_exit, start_probe, try_mechanism
from vdsoscope.host.process import read_text
from vdsoscope.image.vdso import Vdso

_PATIENCE_SECONDS = 120
_FAULTS = (128 + signal.SIGSEGV, 128 + signal.SIGILL, 128 + signal.SIGBUS)


class Recording(NamedTuple):
    """Addresses are the child's."""

    vdso: int
    image: int  # that was called: the vDSO, or its copy
    memory_address: int
    memory: bytes  # what the call wrote at the start of the page that a Pointer leads into
    data_before: bytes  # the data pages, which end at `image`
    data_after: bytes
    stops: list[tuple[int, ...]]  # NT_PRSTATUS before each instruction, and after the last


def _refusal(abi: str, status: int) -> UnavailableError:
    how = describe_exit(status)
    if status in _FAULTS:
        if try_mechanism("cntvct" if abi == "aarch64" else "rdtsc", abi):
            return UnavailableError(
                f"the call ended in {how}: this process is forbidden to read the CPU's counter",
                "Run outside whatever has set PR_SET_TSC, or step a coarse clock, such as MONOTONIC_COARSE.",
            )
        return UnavailableError(f"the call ended in {how}", "Look at 'vdsoscope doctor'.")
    if read_text("/proc/sys/kernel/yama/ptrace_scope") in ("2", "3") and status < 128:
        remedy = "kernel.yama.ptrace_scope restricts it: 2 needs CAP_SYS_PTRACE, and 3 allows nobody."
    else:
        remedy = "Run outside any debugger or strace, and outside a seccomp filter that denies ptrace or the call."
    return UnavailableError(
        f"cannot single-step the call with ptrace: {how}",
        f"{remedy} Without a clock or --run, disasm does not need ptrace.",
    )


def record(vdso: Vdso, function: str, arguments: tuple[int, ...], most_stops: int, on_copy: bool) -> Recording | None:
    """None if the call had not returned by `most_stops`."""
    data_size = -min((region.start for region in vdso.regions if region.start < 0), default=0)
    with start_probe(vdso.abi, "step", stdin=subprocess.PIPE) as child:
        from vdsoscope._native.probe_protocol import StepRegisters, StepReply, StepRequest

        request = StepRequest(
            function=vdso.function(function).address - vdso.base,
            arguments=arguments,
            pointers=sum(isinstance(value, Pointer) << n for n, value in enumerate(arguments)),
            wants_random_state=function == "getrandom",
            data_size=data_size,
            image_size=len(vdso.data),
            most_stops=most_stops,
            on_copy=on_copy,
        )
        try:
            output = child.communicate(bytes(request), _PATIENCE_SECONDS)[0]
        except subprocess.TimeoutExpired:
            raise UnavailableError(
                f"the stepped call did not return within {_PATIENCE_SECONDS} s",
                "Try again when the machine is less busy.",
            ) from None
        finally:
            child.kill()
    if child.returncode:
        raise _refusal(vdso.abi, child.returncode)
    reply = StepReply.from_buffer_copy(output)
    if not reply.returned:
        return None
    body = output[ctypes.sizeof(reply) :]
    words = f"{ctypes.sizeof(StepRegisters) // vdso.arch.word}{'Q' if vdso.arch.word == 8 else 'I'}"
    return Recording(
        reply.vdso,
        reply.image,
        reply.memory_address,
        bytes(reply.memory),
        body[:data_size],
        body[data_size : 2 * data_size],
        list(struct.iter_unpack(words, body[2 * data_size :])),
    )
