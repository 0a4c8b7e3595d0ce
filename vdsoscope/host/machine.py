"""The CPU, the hypervisor and the kernel's log."""

import ctypes
import functools
import os
import time

from vdsoscope.host.helpers import NATIVE_ABI, start_probe
from vdsoscope.host.process import read_text
from vdsoscope.values import decode_name

_READ_ALL, _BUFFER_SIZE = 3, 10
_GVISOR_CALIBRATION = 2.0  # seconds of uptime: it takes two samples a second apart, and the second may be late
_HYPERVISORS = {
    "": "none", "KVMKVMKVM": "KVM", "TCGTCGTCGTCG": "QEMU (emulated)", "Microsoft Hv": "Hyper-V", "XenVMMXenVMM": "Xen",
    "VMwareVMware": "VMware",
}  # fmt: skip


@functools.cache
def cpu_info() -> dict[str, str]:
    """The first CPU's. Reading them all is slow on a large machine."""
    try:
        with open("/proc/cpuinfo", "rb", buffering=0) as file:
            first = decode_name(file.read(8192)).partition("\n\n")[0]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.split("\n"))}


def cpu_flags() -> set[str]:
    return set(cpu_info().get("flags", cpu_info().get("Features", "")).split())


def cpu_name() -> str | None:
    info = cpu_info()
    arm = "CPU part" in info and f"Arm implementer {info.get('CPU implementer')}, part {info['CPU part']}"
    return info.get("model name") or arm or None


@functools.cache
def kernel_log() -> str | None:
    """None where this user may not read it."""
    libc = ctypes.CDLL(None)
    buffer = ctypes.create_string_buffer(max(libc.klogctl(_BUFFER_SIZE, None, 0), 1 << 17) * 2)
    size = libc.klogctl(_READ_ALL, buffer, len(buffer))
    return decode_name(buffer.raw[:size]) if size >= 0 else None


def hypervisor() -> str | None:
    """Its name, "none" on bare metal, or None if that cannot be told."""
    if NATIVE_ABI == "x86_64":
        with start_probe(NATIVE_ABI, "try", "hypervisor") as child:
            signature = decode_name(child.communicate()[0]).strip("\0 ")
        return None if child.returncode else _HYPERVISORS.get(signature, signature)
    if "dummy-virt" in (read_text("/proc/device-tree/compatible") or ""):
        return "QEMU"
    vendor = read_text("/sys/class/dmi/id/sys_vendor")
    return read_text("/sys/hypervisor/type") or (
        vendor if vendor in ("QEMU", "Google", "Microsoft Corporation") else None
    )


def is_gvisor() -> bool:
    return "Starting gVisor" in (kernel_log() or "")


def await_calibrated_clock() -> None:
    """In a new gVisor sandbox every clock read is a syscall at first, which says nothing of the rest of its life."""
    uptime = read_text("/proc/uptime")
    if not uptime:
        return
    remaining = _GVISOR_CALIBRATION - float(uptime.split()[0])
    if remaining > 0 and is_gvisor():
        time.sleep(remaining)


def user_mode_emulator() -> str | None:
    """Something between this process and the kernel, so that what the process sees is not the machine's."""
    if "vgpreload" in (read_text("/proc/self/maps") or ""):
        return "valgrind"
    if is_gvisor():
        return "gVisor"
    # qemu-user makes up /proc/self for its program, but not a thread's own folder.
    name = os.path.basename(os.path.realpath("/proc/thread-self/exe"))
    return "qemu-user" if name.startswith("qemu-") or "-binfmt" in name else None
