"""Analyse each file once, in parallel. What cannot be read gives its reason instead."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

from vdsoscope import progress
from vdsoscope.commands.audit.inputs.refusals import explain
from vdsoscope.commands.audit.loading.headers import read_header
from vdsoscope.commands.audit.objects import Analysis, analyse, analyse_libc
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

UNFORESEEN = "the analysis failed because of a bug in vdsoscope"
MAX_PE = 512 << 20


def analyse_file(real: str, is_pe: bool, as_libc: bool = False) -> Analysis | str:
    try:
        with mapped(real) as data:
            if as_libc:
                return analyse_libc(Program(data))
            if not is_pe:
                return analyse(Program(data), read_header(real).is_libc)
            if len(data) > MAX_PE:
                raise Damaged(f"it is larger than {MAX_PE >> 20} MiB, which is the limit for a PE file")
            from vdsoscope.commands.audit.windows_dll import analyse_pe

            return analyse_pe(data[:])
    except (OSError, Damaged) as error:
        return explain(error)
    except Exception as error:  # one strange file must not end the audit of a thousand
        return f"{UNFORESEEN}: {error!r}"


def _in_children(files: dict[str, bool], workers: int) -> Iterator[tuple[str, Analysis | str]]:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        futures = {pool.submit(analyse_file, *file): file[0] for file in files.items()}
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), BrokenExecutor):
                    yield futures[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def analyse_all(files: dict[str, bool]) -> dict[str, Analysis | str]:
    """lief can crash, so a PE file is always read in a child. After a crash, the rest go one by one."""
    if len(files) < 4 and not any(files.values()):
        return {real: analyse_file(real, False) for real in files}
    results = {}
    for real, result in _in_children(files, min(len(os.sched_getaffinity(0)), len(files), 16)):
        results[real] = result
        progress.report("Auditing", len(results), len(files))
    for real in files.keys() - results.keys():
        results[real] = dict(_in_children({real: files[real]}, 1)).get(real, "reading it crashed the analysis")
    return results
