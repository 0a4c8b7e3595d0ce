"""What the findings in a program come to on this machine."""

from typing import NamedTuple

from vdsoscope.calls import FINE_CLOCKS, clock_name
from vdsoscope.commands.audit.report import ProgramAudit
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.vsyscall import vsyscall_mode


class Here(NamedTuple):
    vsyscall: str
    verdicts: dict[str | None, dict[str, str]]  # verify's, by ABI and function
    obstacles: tuple[str, ...] = ()  # why verify could not run


def _verdicts(abi: str | None) -> dict[str, str]:
    from vdsoscope.commands.verify.report import verify

    calls = verify(abi=abi).calls
    return {call.function: call.verdict for call in calls if call.clock in (None, clock_name(FINE_CLOCKS[1]))}


def on_this_machine(audit: ProgramAudit) -> Here:
    """Nothing is verified unless some target can call the vDSO."""
    abis = {t.abi for t in audit.targets if t.abi and any(finding.kind == "vdso" for finding in t.findings)}
    verdicts: dict[str | None, dict[str, str]] = {}
    obstacles = []
    for abi in sorted(abis):
        try:
            verdicts[abi] = _verdicts(abi)
        except VdsoscopeError as error:
            verdicts[abi] = {}
            obstacles.append(error.message)
    return Here(vsyscall_mode(), verdicts, tuple(obstacles))
