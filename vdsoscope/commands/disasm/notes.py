"""Put each step of a call into words."""

import dataclasses

from vdsoscope.commands.disasm.arithmetic import Fields
from vdsoscope.commands.disasm.operands import machine_of
from vdsoscope.commands.disasm.replay import Executed, Read
from vdsoscope.host.datapage.layouts import NAMESPACE_MODE
from vdsoscope.host.stepping import Recording
from vdsoscope.listing.results import COUNTER_READ, KERNEL_ENTRY, VVAR_ACCESS, Disassembly, PathStep
from vdsoscope.values import Address, spell_result

_STACK_REACH = 4096  # from the stack pointer at the call
_MAPPINGS_REACH = 2**32  # from the vDSO: such a value is most likely an address, and reads better in hex
_TIME_COUNTERS = ("rdtsc", "rdtscp", "mrs")


class Narrator:
    def __init__(self, fields: Fields, recording: Recording, outputs: dict[int, str]) -> None:
        """`outputs` has the names of the caller's variables, by address."""
        self.fields, self.vdso, self.recording, self.outputs = fields, fields.vdso, recording, outputs
        self.stack = recording.stops[0][machine_of(self.vdso.abi).sp]

    def _read(self, read: Read) -> str:
        name = self.fields.name(read.offset)
        if name.endswith("clock_mode") and read.value == NAMESPACE_MODE:
            return f"{name} = {read.value:#x} (a time namespace)"
        return f"{name} = {read.value:#x}" if name.endswith("mask") else f"{name} = {read.value}"

    def _pointer(self, value: int) -> str | None:
        offset = value - self.recording.image
        if value in self.outputs:
            return f"&{self.outputs[value]}"
        if abs(value - self.stack) < _STACK_REACH:
            return f"stack{value - self.stack:+#x}"
        if 0 <= offset < len(self.vdso.data):
            return f"[vdso]+{offset:#x}"
        nearby = self.vdso.arch.word == 8 and abs(offset) < _MAPPINGS_REACH
        return self.fields.place(offset) or (hex(value) if nearby else None)

    def _explain(self, each: Executed) -> tuple[str | None, str | None]:
        """A step's kind and note."""
        if each.syscall:
            return KERNEL_ENTRY, f"enters the kernel: {each.syscall} returns {spell_result(each.value or 0)}"
        if each.insn.counter:
            return (
                COUNTER_READ,
                f"{'counter' if each.insn.mnemonic in _TIME_COUNTERS else 'CPU and node'} = {each.value}",
            )
        if each.reads:
            return VVAR_ACCESS, ", ".join(map(self._read, each.reads))
        if each.taken is not None:
            return None, "taken" if each.taken else "not taken"
        known = (store for store in each.stores if store.address in self.outputs and store.value is not None)
        if written := ", ".join(f"{self.outputs[store.address]} = {store.value}" for store in known):
            return None, written
        return None, None if each.value is None or each.compares else self._pointer(each.value)

    def steps(self, listing: Disassembly, path: list[Executed], att: bool) -> list[PathStep]:
        listed = {int(insn.address): insn for function in listing.functions for insn in function.instructions}
        steps = []
        for each in path:
            kind, note = self._explain(each)
            text = self.vdso.arch.att_text(each.insn) if att else each.insn.text
            step = PathStep(Address(each.insn.address), text, note, each.value, kind, compares=each.compares)
            if known := listed.get(each.insn.address):
                step = dataclasses.replace(step, block=known.block, file=known.file, line=known.line)
            steps.append(step)
        return steps
