"""Say why a stepped call entered the kernel, or did not have to, from what it was seen to do."""

from vdsoscope.arch.base import Insn
from vdsoscope.calls import CLOCKS, clock_name
from vdsoscope.commands.disasm.arithmetic import Fields
from vdsoscope.commands.disasm.replay import Executed
from vdsoscope.host.clocksource import clocksource

_SHARED = "[vvar], a page that every process can read"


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
        return f"The call fell back to the syscall after it read {name} = {value} from the kernel's data."
    if clock is None:
        return "The call made the syscall without reading any of the kernel's data."
    decided = f"The vDSO cannot read {clock_name(clock) if clock in CLOCKS else f'clock id {clock}'} by itself."
    if "CPUTIME" in clock_name(clock):
        return f"{decided} The scheduler counts CPU time for each task, so it is not in the shared [vvar] page."
    return f"{decided} Only the kernel can {'read it' if clock in CLOCKS else 'say whether there is such a clock'}."


def _counter_name(insn: Insn) -> str:
    return insn.ops[1] if insn.mnemonic == "mrs" else insn.mnemonic


def why_no_syscall(function: str, fields: Fields, path: list[Executed]) -> str:
    counter = next((_counter_name(each.insn) for each in path if each.insn.counter), None)
    if function == "getrandom":
        return (
            "An earlier call fetched a ChaCha20 key with a syscall, so this call generates the bytes itself. "
            f"When a new key is needed, the kernel signals that through {_SHARED}."
        )
    if function == "getcpu" and counter:
        return f"The kernel stores each CPU's number where the unprivileged instruction {counter} can read it."
    if not fields.reads:
        return "The answer is a constant in the vDSO's code."
    if function.startswith("clock_getres"):
        return f"The kernel keeps the resolution in {_SHARED}."
    published = f"At each tick the kernel writes the time to {_SHARED}."
    if counter:
        return (
            f"{published} The call reads that time and adds the time since the tick, which it gets from the CPU's "
            f"counter ({counter}). Neither step needs any privilege."
        )
    return f"{published} This call needs only the time of the last tick, so it just copies it."
