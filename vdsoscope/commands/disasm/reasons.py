"""Say why a stepped call entered the kernel, or did not have to, from what it was seen to do."""

from vdsoscope.arch.base import Insn
from vdsoscope.calls import CLOCKS, clock_name
from vdsoscope.commands.disasm.arithmetic import Fields
from vdsoscope.commands.disasm.replay import Executed
from vdsoscope.host.clocksource import clocksource

_SHARED = "[vvar], a page that it maps read-only into every process"


def why_syscall(clock: int | None, fields: Fields, before_entry: list[Executed]) -> str:
    reads = [read for each in before_entry for read in each.reads]
    if reads:
        name, value = fields.name(reads[-1].offset), reads[-1].value
        if name.endswith("clock_mode") and value == 0:
            source = " ".join(filter(None, ("the kernel's clocksource", clocksource().current)))
            return (
                f"{name} is 0 (none): {source} has no counter that the vDSO can read, so only the kernel can tell "
                "the time since the last tick. 'vdsoscope doctor' says why."
            )
        return f"The last of the kernel's data that it read before it turned off was {name}, which is {value}."
    if clock is None:
        return "It went to the kernel without reading any of its data."
    decided = f"The clock id, {clock}, is not among those that the vDSO serves."
    if "CPUTIME" in clock_name(clock):
        return f"{decided} CPU time is counted by the scheduler for each task, and is not in the shared [vvar] page."
    return f"{decided} Only the kernel can {'read it' if clock in CLOCKS else 'say whether there is such a clock'}."


def _counter_name(insn: Insn) -> str:
    return insn.ops[1] if insn.mnemonic == "mrs" else insn.mnemonic


def why_no_syscall(function: str, fields: Fields, path: list[Executed]) -> str:
    counter = next((_counter_name(each.insn) for each in path if each.insn.counter), None)
    if function == "getrandom":
        return (
            "The process has its own ChaCha20 key, from a syscall in an earlier call, and makes the bytes itself. "
            f"The kernel says when a new key is due, in {_SHARED}."
        )
    if function == "getcpu" and counter:
        return f"The kernel has left each CPU's number where {counter}, which needs no privilege, can read it."
    if not fields.reads:
        return "The answer is a constant in the vDSO's code."
    if function.startswith("clock_getres"):
        return f"The kernel keeps the resolution in {_SHARED}."
    published = f"At each tick the kernel writes the time to {_SHARED}."
    if counter:
        return (
            f"{published} The call reads it, and adds the time since then from the CPU's counter ({counter}), "
            "which needs no privilege."
        )
    return f"{published} The time of the last tick is all that this call promises, so it only copies that."
