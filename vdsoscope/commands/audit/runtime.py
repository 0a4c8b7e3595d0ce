"""A program's runtime: its libc and its language, and what its files' findings come to with them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from vdsoscope.commands.audit.findings import KINDS, AuditFinding
from vdsoscope.commands.audit.objects import Analysis
from vdsoscope.commands.audit.targets import Member, Plan
from vdsoscope.programs.libc_routes import Routes, joined

_MUSL = re.compile(r"(ld-musl-|libc\.musl-)|libc\.so$")
_CXX = re.compile(r"lib(std)?c\+\+\.so")
_ENGINES = {"python": "Python", "libpython": "Python", "node": "Node.js", "libnode": "Node.js", "java": "Java",
            "libjvm": "Java", "perl": "Perl", "ruby": "Ruby", "libstdc++": "C++", "libc++": "C++"}  # fmt: skip
_RUNTIME_LIBRARY = re.compile(r"lib(jvm|node|perl|ruby[-.0-9]*|python[.0-9]+[a-z]?)\.so")


def is_libc(member: Member) -> bool:
    return bool(
        member.header and (member.header.glibc or _MUSL.match(os.path.basename(member.shown)))
    ) and not _is_ordinary(member)


def _is_ordinary(member: Member) -> bool:
    """Libraries that are not glibc, but define one of its version names."""
    return os.path.basename(member.shown).startswith(("libgcc_s", "libcrypt"))


def is_musl(plan: Plan) -> bool:
    header = plan.members[0].header
    if header and header.interpreter:
        return "ld-musl" in header.interpreter
    return any(_MUSL.match(os.path.basename(member.shown)) for member in plan.members)


def _glibc(plan: Plan) -> int:
    return max((m.header.glibc for m in plan.members if m.header and is_libc(m)), default=0)


def engine_of(plan: Plan, main: Analysis) -> str | None:
    stems = [re.split(r"[-.0-9]", os.path.basename(name))[0] for m in plan.members for name in (m.shown, m.real)]
    return main.language or next((name for stem, name in _ENGINES.items() if stem in stems), None)


def describe(plan: Plan, main: Analysis, shared: Routes | None) -> str:
    engine, header, glibc = engine_of(plan, main), plan.members[0].header, shared.glibc if shared else _glibc(plan)
    if header and header.glibc and (header.soname or "").startswith("libc.so"):
        glibc = header.glibc  # its own, though the loader that was found for it may be newer
    libc = f"glibc 2.{glibc}" if glibc else None
    if header and is_musl(plan):
        libc = "musl"
    elif header and "ld-linux" in (header.interpreter or ""):
        libc = libc or "glibc"
    elif header and not header.needed and not header.interpreter:
        libc = f"static {main.static_libc}" if main.static_libc else "static" if engine else "no known libc"
    return ", ".join(filter(None, (engine, libc))) or "unknown"


def shared_routes(plan: Plan, libcs: dict[str, Analysis | str]) -> Routes | None:
    """Those of the libc that it will be given, which need not be the one that it was linked against."""
    parts = [libcs.get(member.real) for member in plan.members]
    read = [part.routes for part in parts if isinstance(part, Analysis) and part.routes]
    has_main_part = any(m.header and (m.header.soname or "").startswith("libc.so") for m in plan.members)
    if not read or any(isinstance(part, str) for part in parts) or not (has_main_part or is_musl(plan)):
        return None
    routes = joined(read)
    return routes._replace(is_musl=is_musl(plan), glibc=routes.glibc or _glibc(plan))


def _with_libc(analysis: Analysis, routes: Routes) -> Iterator[AuditFinding]:
    yield from analysis.findings
    for call in analysis.libc_calls:
        if route := routes.of(call.name or ""):
            yield replace(call, kind=route.kind, name=route.name, in_libc=True)


def is_own(plan: Plan, member: Member) -> bool:
    return member is plan.members[0] or bool(_RUNTIME_LIBRARY.match(os.path.basename(member.shown)))


def findings_of(plan: Plan, read: list[tuple[Member, Analysis]], routes: Routes) -> list[AuditFinding]:
    def is_cxx(member: Member) -> bool:
        return member is not plan.members[0] and bool(_CXX.match(os.path.basename(member.shown)))

    findings: list[AuditFinding] = []
    for member, analysis in sorted(read, key=lambda pair: is_cxx(pair[0])):
        found = list(_with_libc(analysis, routes))
        if is_cxx(member):  # like libc, it holds what few use
            used = {f.kind for f in findings if (f.via or "").startswith("std::")}
            found = [f for f in found if f.kind in used and (not f.in_libc or (f.symbol or "").endswith("::now()"))]
        findings += [replace(f, object=member.shown, own=is_own(plan, member)) for f in found]
    return sorted(findings, key=lambda finding: KINDS.index(finding.kind))
