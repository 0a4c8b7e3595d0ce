"""Any command's result as text."""

import io

from vdsoscope.commands.audit.here import on_this_machine
from vdsoscope.commands.audit.machine import MachineAudit
from vdsoscope.commands.audit.report import ProgramAudit
from vdsoscope.commands.audit.seccomp.results import SeccompAudit
from vdsoscope.commands.bench.results import Benchmark
from vdsoscope.commands.diff.results import Difference
from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.commands.dump.report import Dump
from vdsoscope.commands.info.report import Info
from vdsoscope.commands.kernel_path.report import KernelPath
from vdsoscope.commands.maps.report import Maps
from vdsoscope.commands.symbols.report import Symbols
from vdsoscope.commands.top.results import Top
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.verify.report import Verification
from vdsoscope.commands.warp.results import WarpClock
from vdsoscope.commands.where.results import Whereabouts
from vdsoscope.errors import InputError
from vdsoscope.host.datapage.decode import Vvar
from vdsoscope.listing.results import Disassembly
from vdsoscope.render.audit.machine import show_machine
from vdsoscope.render.audit.programs import show_programs
from vdsoscope.render.audit.seccomp import show_seccomp
from vdsoscope.render.bench.text import show_bench
from vdsoscope.render.diff import show_diff
from vdsoscope.render.disasm.path import show_path
from vdsoscope.render.disasm.text import show_disasm
from vdsoscope.render.doctor.text import show_doctor
from vdsoscope.render.dump import show_dump
from vdsoscope.render.info import show_info
from vdsoscope.render.kernel_path import show_kernel_path
from vdsoscope.render.maps import show_maps
from vdsoscope.render.next_for_images import after_dump
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.symbols import show_symbols
from vdsoscope.render.top.text import show_table, show_top
from vdsoscope.render.trace.endings import show_trace
from vdsoscope.render.verify import show_verify
from vdsoscope.render.vvar import after_vvar, show_vvar
from vdsoscope.render.warp import show_clock
from vdsoscope.render.where import show_where


def _show(screen: Screen, result: object) -> None:
    match result:
        case Trace():
            show_trace(screen, result)
        case Top(interval=None):
            show_top(screen, result)
        case Top():
            show_table(screen, result)
        case MachineAudit():
            show_machine(screen, result)
        case ProgramAudit():
            show_programs(screen, result, on_this_machine(result), pid=None)
        case SeccompAudit():
            show_seccomp(screen, result)
        case Benchmark():
            show_bench(screen, result)
        case Difference():
            show_diff(screen, result)
        case Diagnosis():
            show_doctor(screen, result)
        case Disassembly() if result.path and result.call:
            show_path(screen, result, result.path, result.call)
        case Disassembly():
            show_disasm(screen, result)
        case Dump():
            show_dump(screen, result)
            show_next(screen, after_dump(result))
        case Info():
            show_info(screen, result)
        case KernelPath():
            show_kernel_path(screen, result)
        case Maps():
            show_maps(screen, result)
        case Symbols():
            show_symbols(screen, result)
        case Verification():
            show_verify(screen, result)
        case Vvar():
            show_vvar(screen, result)
            show_next(screen, after_vvar(result))
        case WarpClock():
            show_clock(screen, result)
        case Whereabouts():
            show_where(screen, result, of_core=result.crash is not None and len(result.places) <= 1)
        case _:
            raise InputError(
                f"no command prints a {type(result).__name__}",
                "Give what a function such as trace() or doctor() returns, or the `report` of watch().",
            )


def to_text(result: object) -> str:
    """A result as its command prints it into a pipe, without a closing hint that would repeat the command's options."""
    text = io.StringIO()
    _show(Screen(text), result)
    return text.getvalue()
