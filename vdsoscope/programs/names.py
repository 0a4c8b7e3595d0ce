"""Symbols as their authors wrote them."""

import functools
import re

_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]*_|B[0-9a-zA-Z]+_")
_MOST_BACK_REFERENCES = 40  # each can double the result
_RUST_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


def _rust_escape(found: re.Match[str]) -> str:
    return _RUST_ESCAPES.get(found[1]) or chr(int(found[1][1:], 16))


@functools.lru_cache(4096)
def demangled(symbol: str) -> str:
    if not symbol.startswith(("_Z", "_R")) or len(_BACK_REFERENCE.findall(symbol)) > _MOST_BACK_REFERENCES:
        return symbol
    import pycxxfilt

    try:
        text = pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
    if rust := re.fullmatch(r"(.*)::h[0-9a-f]{16}(?: .*)?", text):  # Rust's older scheme
        plain = rust[1].replace("..", "::").replace("::_$", "::$").removeprefix("_")
        return re.sub(r"\$(SP|BP|RF|LT|GT|LP|RP|C|u[0-9a-f]{2})\$", _rust_escape, plain)
    return text
