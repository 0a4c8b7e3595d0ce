"""The texts are those that Linux puts in sysfs, from 5.10 on."""

import pytest

from vdsoscope.host.mitigations import in_force

TEXTS = {
    "spectre_v2": {
        "Mitigation: Full generic retpoline, IBPB: conditional, IBRS_FW, RSB filling": ["retpolines"],
        "Mitigation: Full AMD retpoline, IBPB: conditional, STIBP: disabled": ["LFENCE"],
        "Mitigation: LFENCE, IBPB: conditional": ["LFENCE"],
        "Vulnerable: LFENCE; IBPB: conditional": ["LFENCE"],
        "Mitigation: Retpolines; IBPB: conditional; IBRS_FW; BHI: Not affected": ["retpolines"],
        "Mitigation: Retpolines; STIBP: disabled; PBRSB-eIBRS: Not affected; BHI: Retpoline": ["retpolines"],
        "Mitigation: IBRS; IBPB: conditional; BHI: SW loop, KVM: SW loop": ["IBRS", "BHB clearing"],
        "Mitigation: Enhanced IBRS, IBPB: conditional, RSB filling": ["enhanced IBRS"],
        "Mitigation: Enhanced / Automatic IBRS; PBRSB-eIBRS: SW sequence; BHI: BHI_DIS_S": ["enhanced IBRS"],
        "Mitigation: Enhanced / Automatic IBRS; BHI: Vulnerable, KVM: SW loop": ["enhanced IBRS"],
        "Mitigation: Enhanced / Automatic IBRS + LFENCE; IBPB: always-on": ["enhanced IBRS", "LFENCE"],
        "Mitigation: Enhanced / Automatic IBRS + Retpolines; BHI: Retpoline": ["enhanced IBRS", "retpolines"],
        "Vulnerable: eIBRS with unprivileged eBPF": ["enhanced IBRS"],
        "Vulnerable: eIBRS+LFENCE with unprivileged eBPF and SMT": ["enhanced IBRS", "LFENCE"],
        "Vulnerable; IBPB: disabled; STIBP: disabled; PBRSB-eIBRS: Vulnerable; BHI: Vulnerable": [],
        "Mitigation: CSV2, BHB": ["BHB clearing"],
        "Mitigation: CSV2, but not BHB": [],
        "Mitigation: Branch predictor hardening, BHB": ["BHB clearing", "branch predictor hardening"],
        "Vulnerable: Unprivileged eBPF enabled": ["BHB clearing"],
        "Not affected": [],
    },
    "retbleed": {
        "Mitigation: untrained return thunk; SMT disabled": ["return-stack untraining"],
        "Mitigation: IBPB; SMT vulnerable": ["IBPB on entry"],
        "Mitigation: IBRS": ["IBRS"],
        "Mitigation: Enhanced IBRS": ["enhanced IBRS"],
        "Mitigation: Stuffing": ["call depth tracking"],
        "Vulnerable: untrained return thunk / IBPB on non-AMD based uarch": ["untraining or IBPB"],
    },
    "spec_rstack_overflow": {
        "Mitigation: Safe RET": ["return-stack untraining"],
        "Mitigation: safe RET": ["return-stack untraining"],
        "Vulnerable: Safe RET, no microcode": ["return-stack untraining"],
        "Vulnerable: Microcode, no safe RET": [],
        "Mitigation: microcode": [],
        "Mitigation: IBPB": ["IBPB on entry"],
        "Mitigation: IBPB on VMEXIT only": [],
        "Mitigation: Reduced Speculation": [],
        "Mitigation: SMT disabled": [],
    },
    "indirect_target_selection": {
        "Mitigation: Aligned branch/return thunks": ["aligned thunks"],
        "Mitigation: Retpolines, Stuffing RSB": ["retpolines", "call depth tracking"],
        "Mitigation: Vulnerable, KVM: Not affected": [],
    },
    "mds": {
        "Mitigation: Clear CPU buffers; SMT vulnerable": ["buffer clearing"],
        "Vulnerable: Clear CPU buffers attempted, no microcode; SMT Host state unknown": ["buffer clearing"],
        "Vulnerable; SMT vulnerable": [],
    },
    "reg_file_data_sampling": {"Mitigation: Clear Register File": ["buffer clearing"], "Vulnerable: No microcode": []},
    "tsa": {
        "Mitigation: Clear CPU buffers: user/kernel boundary": ["buffer clearing"],
        "Mitigation: Clear CPU buffers: VM": [],
    },
    "vmscape": {"Mitigation: IBPB before exit to userspace": [], "Mitigation: IBPB on VMEXIT": []},
}


@pytest.mark.parametrize(("file", "text"), [(file, text) for file in TEXTS for text in TEXTS[file]])
def test_what_an_entry_pays_for(file, text):
    found = in_force({file: text})
    assert [each.name for each in found] == TEXTS[file][text]
    assert all(each.evidence == f"{file}: {text}" for each in found)
