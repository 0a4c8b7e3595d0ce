"""Set a run beside one that was saved with --json."""

import json
import os
from typing import Any, NamedTuple

from vdsoscope.commands.bench.results import Benchmark, BenchmarkComparison, CostChange, SettingChange
from vdsoscope.errors import InputError
from vdsoscope.opening import read_document
from vdsoscope.values import SCHEMA, plain

_REMEDY = "Give a file saved from 'vdsoscope bench --json'."


class Saved(NamedTuple):
    costs: dict[tuple[str, str, str, int], float | None]
    settings: dict[str, str | None]


def _settings(report: dict[str, Any]) -> dict[str, str | None]:
    machine, found = report.get("machine"), report.get("mitigations")
    settings: dict[str, str | None] = {}
    for name, value in machine.items() if isinstance(machine, dict) else ():
        settings[name] = (
            ("on" if value else "off") if isinstance(value, bool) else None if value is None else str(value)
        )
    if isinstance(found, list):
        settings["mitigations"] = ", ".join(str(each.get("name") if isinstance(each, dict) else each) for each in found)
    return settings


def _read_json(name: str) -> Any:
    raw = read_document(name, _REMEDY)
    try:
        return json.loads(raw)
    except json.JSONDecodeError as error:
        where = f"{error.msg}, at line {error.lineno}, column {error.colno}" if error.doc.strip() else "it is empty"
        raise InputError(f"{name} is not JSON: {where}", _REMEDY) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not JSON: byte {error.start:,} is not valid {error.encoding}", _REMEDY) from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} is nested too deeply, or holds a huge number", _REMEDY) from None


def load(path: str | os.PathLike[str]) -> Saved:
    name = os.fspath(path)
    report = _read_json(name)
    if not isinstance(report, dict) or not isinstance(rows := report.get("results"), list) or not rows:
        raise InputError(f"{name} is not a saved bench run: it has no results", _REMEDY)
    if report.get("schema") != SCHEMA:
        raise InputError(
            f"{name} does not use JSON schema {SCHEMA}", f"If a newer vdsoscope wrote it, upgrade. {_REMEDY}"
        )
    costs: dict[tuple[str, str, str, int], float | None] = {}
    for n, row in enumerate(rows, 1):
        match row:
            case {"mechanism": str(mechanism), "call": str(call), "abi": str(abi), "batch": int(batch), "ns": ns} if (
                ns is None or (type(ns) in (int, float) and 1e-3 < ns < 1e15)
            ):
                costs[mechanism, call, abi, batch] = ns
            case _:
                raise InputError(f"result {n} in {name} lacks a mechanism, call, abi, batch or positive ns", _REMEDY)
    return Saved(costs, _settings(report))


def compare(run: Benchmark, saved: Saved) -> BenchmarkComparison:
    now = _settings(plain(run))
    settings = [SettingChange(name, saved.settings.get(name), value) for name, value in now.items()]
    # A native row stands beside the other machine's native row.
    native = {
        (mechanism, call, batch): ns for (mechanism, call, abi, batch), ns in saved.costs.items() if abi != "i386"
    }
    rows = []
    for cost in run.results:
        other = None if cost.abi == "i386" else native.get((cost.mechanism, cost.call, cost.batch))
        then = saved.costs.get((cost.mechanism, cost.call, cost.abi, cost.batch), other)
        ratio = round(cost.ns / then, 2) if cost.ns and then else None
        rows.append(CostChange(cost.mechanism, cost.call, cost.abi, cost.batch, then, cost.ns, ratio))
    return BenchmarkComparison(tuple(each for each in settings if each.saved != each.now), tuple(rows))
