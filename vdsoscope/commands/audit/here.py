"""What the findings in a program come to on this machine."""

from typing import NamedTuple

from vdsoscope.calls import FINE_CLOCKS, clock_name
from vdsoscope.commands.audit.report import ProgramAudit
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.vsyscall import vsyscall_mode


class Here(NamedTuple):
    vsyscall: str
    verdicts: dict[str | None, dict[str, str]]  # verify's, by ABI and function


def _verdicts(abi: str | None) -> dict[str, str]:
    from vdsoscope.commands.verify.report import verify

    try:
        calls = verify(abi=abi).calls
    except VdsoscopeError:
        return {}
    return {call.function: call.verdict for call in calls if call.clock in (None, clock_name(FINE_CLOCKS[1]))}


def on_this_machine(audit: ProgramAudit) -> Here:
    """Nothing is verified unless some target can call the vDSO."""
    calls_vdso = any(finding.kind == "vdso" for target in audit.targets for finding in target.findings)
    abis = {target.abi for target in audit.targets if target.abi and calls_vdso}
    return Here(vsyscall_mode(), {abi: _verdicts(abi) for abi in abis})
