"""The legacy vsyscall page."""

from vdsoscope.host.process import Process


def vsyscall_mode() -> str:
    perms = next((m.perms for m in Process().maps() if m.name == "[vsyscall]"), None)
    return "none" if perms is None else "emulate" if perms[0] == "r" else "xonly"
