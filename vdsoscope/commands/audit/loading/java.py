"""The libraries that a JDK's launchers (java, javac, jshell...) open with dlopen, after libjli's java_md.c."""

import os
import re

from vdsoscope.commands.audit.loading.search import Search, content_of
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.programs.roots import Root

_ARCH_FOLDERS = {"x86_64": "amd64", "i386": "i386", "aarch64": "aarch64"}  # up to JDK 8
_OPENED_BY_THE_VM = ("libjava.so", "libjimage.so", "libzip.so", "libnio.so", "libnet.so")
_USUAL_VMS = ("server", "client")


def _library_folder(root: Root, launcher: str, jli: str, abi: str) -> str | None:
    """Where libjava.so is: by the launcher's own place, or else by libjli's."""
    home, arch = os.path.dirname(os.path.dirname(launcher)), _ARCH_FOLDERS[abi]
    folders = [os.path.join(home, folder) for folder in ("lib", f"lib/{arch}", "jre/lib", f"jre/lib/{arch}")]
    beside = os.path.dirname(root.resolve(jli))
    folders += [beside, os.path.dirname(beside)]
    return next((folder for folder in folders if root.is_file(f"{folder}/libjava.so")), None)


def _default_vm(root: Root, folder: str) -> str | None:
    """jvm.cfg lists the default first."""
    settings = os.fsdecode(content_of(root, f"{folder}/jvm.cfg") or b"")
    names = [*re.findall(r"^-(\w+)[ \t]+KNOWN", settings, re.MULTILINE), *_USUAL_VMS]
    return next(filter(root.is_file, (f"{folder}/{name}/libjvm.so" for name in names)), None)


def expect_java(search: Search) -> None:
    """A JDK's own libraries need libjvm.so, which is on no search path: the launcher has loaded it before them."""
    root, program = search.start.root, search.start.program
    folder = os.path.dirname(program.path)
    if root.is_file(f"{folder}/libjava.so") and (vm := _default_vm(root, folder)):
        search.known_paths["libjvm.so"] = vm


def load_java(search: Search) -> None:
    root, program = search.start.root, search.start.program
    jli = next((each for each in search.loaded[1:] if os.path.basename(each.path) == "libjli.so"), None)
    if not jli or not program.header.interpreter:
        return
    folder = _library_folder(root, program.path, jli.path, program.header.abi or "")
    vm = _default_vm(root, folder) if folder else None
    if not vm:
        reason = "this library, which a Java launcher opens, was not found"
        search.note(Unread("libjvm.so", reason, "Audit the launcher in its JDK, or the running process with --pid."))
        return
    search.load(vm, jli)
    for name in _OPENED_BY_THE_VM:
        search.load(f"{folder}/{name}", jli, is_optional=True)
    search.load_dependencies()
