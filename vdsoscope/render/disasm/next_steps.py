"""What to run after `disasm`."""

from typing import TYPE_CHECKING

from vdsoscope.calls import CLOCKS, FINE_CLOCKS, FUNCTIONS, short_name
from vdsoscope.render.next_for_images import ImageChoice
from vdsoscope.render.next_steps import DOCTOR, Step

if TYPE_CHECKING:
    from vdsoscope.listing.results import Disassembly, SteppedCall


def after_disasm(result: "Disassembly", image: ImageChoice, syntax: str) -> list[Step]:
    """Only this machine's own vDSO can be run."""
    name = short_name(result.functions[0].name) if result.explanation else ""
    if name not in FUNCTIONS or image.file is not None or image.pid is not None:
        return []
    call = [f"{name}:MONOTONIC"] if FUNCTIONS[name].takes_clock else [name, "--run"]
    if syntax != "intel":
        call += ["--syntax", syntax]
    return image.steps("step through a real call and see its values", "disasm", *call)


def after_path(call: "SteppedCall") -> list[Step]:
    is_fine_read = call.function != "clock_getres" and call.clock in {CLOCKS[each] for each in FINE_CLOCKS}
    return [DOCTOR] if call.syscalls and is_fine_read else []
