"""For the system's Python: compile each OCI profile named in argv to PATH.bpf, with the calls that runtimes make."""

import json
import sys

import seccomp


def action_of(word, number):
    action = getattr(seccomp, word.removeprefix("SCMP_ACT_"))
    return action(1 if number is None else number) if callable(action) else action


def compiled(profile):
    default = action_of(profile["defaultAction"], profile.get("defaultErrnoRet"))
    result = seccomp.SyscallFilter(default)
    for word in profile.get("architectures", []):
        arch = getattr(seccomp.Arch, word.removeprefix("SCMP_ARCH_"))
        if not result.exist_arch(arch):
            result.add_arch(arch)
    for rule in profile.get("syscalls", []):
        action, args = action_of(rule["action"], rule.get("errnoRet")), rule.get("args", [])
        tests = [
            seccomp.Arg(
                a["index"], getattr(seccomp, a["op"].removeprefix("SCMP_CMP_")), a["value"], a.get("valueTwo", 0)
            )
            for a in args
        ]
        groups = [tests] if len({a["index"] for a in args}) == len(args) else [[test] for test in tests]
        for name in rule["names"] if action != default else ():
            for group in groups:
                result.add_rule(action, name, *group)
    return result


for path in sys.argv[1:]:
    with open(path) as source:
        try:
            program = compiled(json.load(source))
        except RuntimeError:  # libseccomp refuses it
            continue
    with open(f"{path}.bpf", "wb") as output:
        program.export_bpf(output)
