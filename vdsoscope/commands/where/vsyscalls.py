"""Places in x86-64's legacy vsyscall page. Its address is fixed, so they need no base and no image."""

import re

from vdsoscope.calls import VSYSCALL_PAGE, VSYSCALLS
from vdsoscope.commands.where.results import VSYSCALL, Place
from vdsoscope.image.vdso import PAGE
from vdsoscope.values import Address

VSYSCALL_RANGE = range(VSYSCALL_PAGE, VSYSCALL_PAGE + PAGE)
VSYSCALL_SPACING = 1024
REBUILD = "Rebuild the program with glibc 2.14 or later, or boot with"

_END = f"{VSYSCALL_RANGE.stop:x}"  # only a list of mappings has this
_IN_PAGE = r"(?:0x)?ffffffffff600([0-9a-f]{3})\b"
_OFFSET = r"(?:0x)?0*([0-9a-f]{1,3})\b"
_FORMS = tuple(
    re.compile(text)
    for text in (
        rf"\bip[ :]{_IN_PAGE}",
        rf"\b{_IN_PAGE}",
        rf"\[vsyscall\]\s*\+\s*{_OFFSET}",
        rf"(?<!\S){_OFFSET}\s+(?:\S+\s+)?\(\[vsyscall\]\)",  # perf script
        rf"\[vsyscall\]\s+\[\.\]\s+{_OFFSET}",  # perf report
    )
)
_REFUSED_CALL = re.compile(r"vsyscall=none|segfault at (\w+) ip \1 ")
_REFUSED_READ = re.compile(rf"segfault at {_IN_PAGE} ip (?!ffffffffff600)")


def _remark(line: str, is_entry: bool) -> str:
    if _REFUSED_READ.search(line):
        return f"The program read or wrote it, and only vsyscall=emulate lets it be read. {REBUILD} vsyscall=emulate."
    if not is_entry:
        return "No function starts there. If it is a pc, look for a corrupted function pointer."
    if _REFUSED_CALL.search(line):
        return f"The kernel refused the call, as it runs with vsyscall=none. {REBUILD} vsyscall=xonly."
    return "A crash there comes from a kernel that runs with vsyscall=none, from a bad pointer or from seccomp."


def vsyscall_in(line: str) -> Place | None:
    line = line.lower()
    if ("ffffffffff600" not in line and "[vsyscall]" not in line) or _END in line:
        return None
    if not (found := next((found for form in _FORMS if (found := form.search(line))), None)):
        return None
    address = Address(VSYSCALL_PAGE + int(found[1], 16))
    slot, within = divmod(address - VSYSCALL_PAGE, VSYSCALL_SPACING)
    is_entry = not within and slot < len(VSYSCALLS)
    remark = f"in the legacy vsyscall page. {_remark(line, is_entry)}"
    if not is_entry:
        return Place(address, VSYSCALL, remark=remark)
    return Place(address, VSYSCALL, VSYSCALLS[slot], 0, remark=remark)
