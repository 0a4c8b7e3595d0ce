"""Why a file is not audited, and what to do about it."""

import errno
import re
import struct

from vdsoscope import shortages
from vdsoscope.commands.audit.unread import EVERY_KIND
from vdsoscope.image import compression, elf
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.opening import decode
from vdsoscope.programs.roots import MOST_LINKS

ABIS = ("x86_64", "i386", "aarch64")
UNPACK_IMAGE = (
    "Unpack its files, as with 'docker export $(docker create IMAGE) | tar -xC DIR', and run "
    "'vdsoscope audit --root DIR /'."
)
UNPACK_TAR = "Unpack it with 'tar -xf FILE -C DIR', and audit that folder. Add --root DIR if it is a whole system."
PATH_MAX = 4096
START = 4096
_ERRORS = {
    errno.ELOOP: f"it leads through more than {MOST_LINKS} links, which is the limit",
    errno.ENAMETOOLONG: f"its path is longer than {PATH_MAX:,} bytes, or has a name longer than 255 bytes",
}
_REMEDIES = {
    errno.ENOENT: "Check the path, and where its links lead.",
    errno.ENOTDIR: "Check the path, and where its links lead.",
    errno.EACCES: "Run as a user who may read it, or with sudo.",
    errno.EPERM: "Run as a user who may read it, or with sudo.",
    errno.ELOOP: "Look for a loop with 'namei PATH'.",
    errno.ENAMETOOLONG: "Move or bind-mount it to a shorter path.",
}
_TAR = re.compile(rb".{257}ustar(\0|  \0)", re.DOTALL)
_IMAGE_MEMBER = re.compile(rb"(\./)?(blobs/|oci-layout\0|(index|manifest)\.json\0|repositories\0|[0-9a-f]{64}[/.])")
_UP_TO_CLR_DIRECTORY = struct.Struct("<I112xI")
_PROFILE = re.compile(r"defaultAction|SCMP_ACT_|kind\W+SeccompProfile")


def _unpack(command: str) -> str:
    return f"Unpack it with '{command}', and audit that folder."


_AUDIT_JAVA = "Audit the java that runs it, or the running process with --pid."
UNZIP = _unpack("unzip FILE -d DIR")
# By how the file starts. The first that matches is taken. A short magic needs more fields, or data would match it.
_ARCHIVES = (
    (rb"!<arch>\ndebian-binary", "a Debian package", _unpack("dpkg-deb -x FILE DIR")),
    (rb"\xed\xab\xee\xdb", "an RPM package", _unpack("rpm2cpio FILE | cpio -idD DIR")),
    (rb"PK\x03\x04.{26}META-INF/", "a Java archive", f"{_AUDIT_JAVA} For native libraries in it, unzip it first."),
    (rb"PK\x03\x04", "a zip archive", UNZIP),
    (rb"hsqs", "a squashfs image", _unpack("unsquashfs -d DIR FILE")),
    (rb"07070[127][0-9A-Fa-f]{70}", "a cpio archive", _unpack("cpio -idD DIR < FILE")),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _unpack("7z x -oDIR FILE")),
    (
        rb"QFI\xfb|.{512}EFI PART|.{1080}\x53\xef[\0-\7]\0[\0-\3]\0",
        "a disk image",
        "Mount it, and run 'vdsoscope audit --root DIR /'.",
    ),
)
_OTHER_CODE = (
    (rb"!<(arch|thin)>\n", "a static library or another ar archive", "Audit a program that is linked with it."),
    # A universal Mach-O file has the same magic, and then a small count where a class has its version.
    (rb"\xca\xfe\xba\xbe..\0[\x2d-\xff]", "a Java class", _AUDIT_JAVA),
    (
        rb"[\xce\xcf]\xfa\xed\xfe|\xfe\xed\xfa[\xce\xcf]|\xca\xfe\xba[\xbe\xbf]",
        "a Mach-O file, for macOS",
        "Audit its Linux build.",
    ),
    (rb"\0asm", "a WebAssembly module", "Audit the runtime that runs it, such as wasmtime or node."),
    (rb".{514}HdrS|.{56}ARM\x64", "a Linux kernel", "For the vDSO in it, run 'vdsoscope info FILE'."),
)
_ANY_FORMAT = re.compile(b"|".join((_TAR.pattern, *(each[0] for each in (*_ARCHIVES, *_OTHER_CODE)))), re.DOTALL)


class Refusal(Damaged):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class NotAProgram(Refusal):
    """Worth a word only if the user named it."""


class HoldsCode(NotAProgram):
    """An archive, or code for another runtime or system. In a folder, the audit says that it passed over it."""


class Archive(HoldsCode):
    """It may have programs inside, so it is also a gap. Other code cannot run on Linux, or only in a runtime."""

    def __init__(self, cause: str, remedy: str, hides: frozenset[str] = EVERY_KIND) -> None:
        super().__init__(cause, remedy)
        self.hides = hides


def explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return _ERRORS.get(error.errno or 0) or error.strerror or str(error)
    return str(error)


def remedy_for(error: Exception) -> str | None:
    if isinstance(error, Refusal):
        return error.remedy
    if isinstance(error, OSError):
        return shortages.remedy_for(error, _REMEDIES.get(error.errno or 0, "Check the file and what it is stored on."))
    return None


def check_not_packed(data: Buffer) -> None:
    if data[8:11] in (b"AI\x01", b"AI\x02"):
        raise Refusal("it is an AppImage, whose programs are packed", _unpack("./FILE --appimage-extract"))


def check_not_managed(data: Buffer) -> None:
    """For a PE file. The 15th directory of its optional header is that of the .NET runtime."""
    optional_header = int.from_bytes(data[60:64], "little") + 24
    is_64_bit = data[optional_header : optional_header + 2] == b"\x0b\x02"
    count_at = optional_header + (108 if is_64_bit else 92)
    directories = data[count_at : count_at + _UP_TO_CLR_DIRECTORY.size]
    if len(directories) == _UP_TO_CLR_DIRECTORY.size:
        count, clr_address = _UP_TO_CLR_DIRECTORY.unpack(directories)
        if count >= 15 and clr_address:
            raise Refusal(
                "it is a .NET assembly, whose managed code is not read",
                "Audit the running process with --pid, or the runtime's libraries, such as libcoreclr.so.",
            )


def is_pe(data: Buffer) -> bool:
    at = int.from_bytes(data[60:64], "little")
    return data[:2] == b"MZ" and data[at : at + 4] == b"PE\0\0"


def is_elf_program(start: bytes) -> bool:
    """Or a library. Not an object file, a kernel module or a core dump."""
    kind = int.from_bytes(start[16:18], "big" if start[5:6] == b"\2" else "little")
    return start[:4] == elf.MAGIC and kind in (elf.ET_EXEC, elf.ET_DYN)


def check_elf(data: Buffer) -> None:
    """Refuse an ELF file that is not a program or a library that audit reads."""
    file = elf.Elf(data)
    if file.type == elf.ET_CORE:
        raise NotAProgram("it is a core file", "Audit the program that dumped it, which 'file FILE' names.")
    if file.type == elf.ET_REL:
        raise NotAProgram("it is an object file or a kernel module", "Audit the linked program or library instead.")
    if file.type not in (elf.ET_EXEC, elf.ET_DYN):
        raise NotAProgram("it is an ELF file, but not a program or a library", "Give a program or a library.")
    code = [section for section in file.sections if section.flags & elf.SHF_EXECINSTR]
    if code and all(section.type == elf.SHT_NOBITS for section in code):
        raise NotAProgram("it is a debug file, which holds no code", "Audit the program that it belongs to.")
    if file.abi not in ABIS:
        raise Refusal(
            f"audit reads {', '.join(ABIS)} programs, and this is for {file.abi or file.header.e_machine}",
            "Audit a build of it for one of those architectures.",
        )


def unpacked_start(data: Buffer) -> bytes:
    start = b""
    try:
        for piece in compression.pieces(data):
            start += piece
            if len(start) >= START:
                break
    except Damaged:  # it is called compressed all the same
        pass
    return start[:START]


def _first_match(formats: tuple[tuple[bytes, str, str], ...], start: bytes) -> tuple[str, str]:
    """What the file is, and the remedy. Both are empty if it is in none of these formats."""
    return next(((what, remedy) for pattern, what, remedy in formats if re.match(pattern, start, re.DOTALL)), ("", ""))


def may_hold_code(data: Buffer) -> bool:
    """A quick look. Only the start is unpacked, since a tree has thousands of compressed manual pages."""
    start = unpacked_start(data) if compression.format_at(data, 0) else data[:START]
    return is_elf_program(start) or bool(_ANY_FORMAT.match(start))


def identify(data: Buffer) -> NotAProgram:
    """What a file is that is neither ELF, PE nor a script."""
    packing = compression.format_at(data, 0)
    start = unpacked_start(data) if packing else data[:START]
    if _TAR.match(start):
        if _IMAGE_MEMBER.match(start):
            return Archive("it is a container image from 'docker save'", UNPACK_IMAGE)
        return Archive("it is a tar archive", UNPACK_TAR)
    archive, remedy = _first_match(_ARCHIVES, start)
    if packing:
        decompress = "Decompress it, and audit the result."
        if inside := "a program or a library" if is_elf_program(start) else archive:
            return Archive(f"it is {inside}, compressed with {packing}", decompress)
        return NotAProgram(f"it is compressed with {packing}", decompress)
    if archive:
        return Archive(f"it is {archive}", remedy)
    code, remedy = _first_match(_OTHER_CODE, start)
    if code:
        return HoldsCode(f"it is {code}", remedy)
    if _PROFILE.search(decode(start)):
        return NotAProgram("it looks like a seccomp profile", "Run 'vdsoscope audit --seccomp FILE'.")
    if not start:
        return NotAProgram("it is empty", "Give a program, a library or a script.")
    return NotAProgram(
        "it is not an ELF or PE file, or a script that starts with #!",
        "Give a program or a library. For source code, audit its interpreter, or the running process with --pid.",
    )
