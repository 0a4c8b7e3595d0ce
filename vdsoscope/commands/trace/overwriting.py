"""Refuse an output file that the target of a trace needs."""

import itertools
import os

from vdsoscope.engine.target import Target
from vdsoscope.host.overwriting import check_is_not_needed, files_named_by, files_named_by_processes


def check_may_overwrite(path: str, target: Target) -> None:
    named = itertools.chain(
        files_named_by(target.command, os.fspath(target.surroundings.cwd or "")),
        files_named_by_processes(target.processes()),
    )
    stdin = target.surroundings.stdin or 0
    descriptor = stdin if isinstance(stdin, int) else stdin.fileno()
    check_is_not_needed(path, named, descriptor if target.command else None)
