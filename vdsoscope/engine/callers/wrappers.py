"""The functions of libc and of the runtimes that only pass a call on."""

import re

from vdsoscope.engine.frames import Caller

_SYSCALL_WRAPPERS = re.compile(r"_*(syscall|kernel_vsyscall)\w*|(\S*/)?(syscall|unix)(/linux)?\.\S+")
_WRAPPERS = re.compile(
    r"_*(GI_+|libc_|vsyscall_)?(clock_get(time|res)|gettimeofday|time|timespec_get(res)?|ftime|clock|(sched_)?getcpu"
    r"|getrandom(_vdso)?|cgt_init|cgt_time32_wrap)(64|32|_time64|_time32)?(_2)?"
    r"|std::(__\w+::)?chrono::.*::now\(\)"
    r"|<?std::(time::(Instant|SystemTime)|sys::.*time::.*)>?::(now|elapsed)"
    r"|time\.([nN]ow|Since|Until|runtimeNano|runtimeNow)|runtime\.((nanotime|walltime|vgetrandom)1?|time_runtime\w+)"
    r"|(internal/)?(poll|sync)\.runtime(Nano|_nanotime)|internal/syscall/unix\.(vgetrandom|GetRandom)"
)
# With little debug information an inlined function has a bare name, such as `now`. Its file still tells.
_WRAPPERS_FILES = re.compile(r"/library/std/src/(time|sys/(.*/)?time(/\w+)?)\.rs$|/c\+\+/.*/(chrono|bits/chrono\.h)$")


def is_wrapper_name(name: str) -> bool:
    return bool(_WRAPPERS.fullmatch(name))


def is_syscall_wrapper_name(name: str) -> bool:
    return bool(_SYSCALL_WRAPPERS.fullmatch(name))


def is_inlined_wrapper(frame: Caller) -> bool:
    return is_wrapper_name(frame.symbol or "") or bool(_WRAPPERS_FILES.search(frame.file or ""))
