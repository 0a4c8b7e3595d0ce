"""The smallest change to a file that allows the vDSO's fallbacks.

Their names leave the rules that deny them. If the default still denies them, they join a rule that allows.
"""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.editing import Editor
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.layout import LIST, Node, tree_of
from vdsoscope.commands.audit.seccomp.profile import Condition, Place, Profile, Rule
from vdsoscope.commands.audit.seccomp.readings import ENOSYS_STUB, AnyRuntime
from vdsoscope.commands.audit.seccomp.rules import Reading, RuleFilter, is_for_machine, with_bases
from vdsoscope.commands.audit.seccomp.search import find_profiles
from vdsoscope.commands.audit.seccomp.vdso_calls import Machine, denied_calls, is_needed
from vdsoscope.errors import InputError

_ALLOW = "SCMP_ACT_ALLOW"


class _Change(NamedTuple):
    removed: dict[int, set[str]]  # names, by the index of their rule
    added: list[str]


class _CannotEdit(Exception):
    pass


def _needed(chain: Sequence[Profile], family: Sequence[Abi], machine: Machine) -> set[str]:
    filter = AnyRuntime(chain, family)
    return {call.syscall for abi in filter.abis for call in denied_calls(filter, abi, machine) if is_needed(call)}


def _change(chain: Sequence[Profile], family: Sequence[Abi], machine: Machine) -> _Change:
    profile, needed = chain[0], _needed(chain, family, machine)
    removed, kept = {}, []
    for index, rule in enumerate(profile.rules):
        # containerd, which may get an embedded profile, applies a rule whatever its conditions say.
        can_apply = profile.is_embedded or is_for_machine(rule, family[0], Reading(ignores_min_kernel=True))
        if can_apply and not filters.allows(rule.action.by_number) and (names := needed.intersection(rule.names)):
            removed[index] = names
            rule = rule._replace(names=tuple(name for name in rule.names if name not in names))
        kept.append(rule)
    without = dataclasses.replace(profile, rules=kept)
    return _Change(removed, sorted(_needed([without, *chain[1:]], family, machine)))


def _always_allows(rule: Rule) -> bool:
    is_plain = not rule.comparisons and rule.includes == rule.excludes == Condition()
    return is_plain and rule.action.by_number == filters.ALLOW


def _found(node: Node | None) -> Node:
    if node is None:
        raise _CannotEdit
    return node


def _add_names(editor: Editor, profile: Profile, rules: Node, names: list[str]) -> bool:
    """To the longest rule that always allows, if there is one whose list no other rule shares."""
    for rule in sorted(filter(_always_allows, profile.rules), key=lambda rule: -len(rule.names)):
        items = rules.at(rule.number - 1, "names")
        if items is None or not items.children or items.is_shared:
            continue
        quote = editor.text[items.children[-1].start]
        spelt = [f"{quote}{name}{quote}" if quote in "\"'" else name for name in names]
        if items.is_flow:
            editor.change_flow(items, (), spelt)
        else:
            editor.change_block(items, (), [f"- {name}" for name in spelt])
        return True
    return False


def _remove_names(editor: Editor, rule: Node, names: set[str]) -> None:
    items = _found(rule.at("names"))
    removed = [index for index, item in enumerate(items.children) if item.value in names]
    if items.is_flow:
        editor.change_flow(items, removed, ())
    else:
        editor.change_block(items, removed, ())


def _flow_rule(editor: Editor, names: list[str], model: Node | None) -> str:
    """Laid out like the rule `model`."""
    rule = {"names": names, "action": _ALLOW}
    outer = editor.indent(model) if model else None
    inner = editor.indent(model.children[0]) if model and model.children else None
    if outer is None or inner is None:
        is_tight = model is not None and editor.separator(model) == ","
        return json.dumps(rule, separators=(",", ":") if is_tight else None)
    return json.dumps(rule, indent=inner.removeprefix(outer)).replace("\n", f"\n{outer}")


def _block_rule(names: list[str]) -> list[str]:
    return [f"- action: {_ALLOW}", "  names:", *(f"  - {name}" for name in names)]


def _add_first_rule(editor: Editor, mapping: Node, names: list[str]) -> None:
    """`syscalls` is null, or not there."""
    rules = f"[{_flow_rule(editor, names, None)}]"
    if entry := mapping.entry("syscalls"):
        value = entry[1]
        editor.replace(value.start, value.end, rules if value.end > value.start else f" {rules}")
    elif mapping.is_flow:
        end = mapping.children[-1].end
        editor.replace(end, end, f'{editor.separator(mapping)}"syscalls": {rules}')
    else:
        indent = " " * editor.column(mapping.children[0])
        editor.add_lines_after(mapping, [indent + line for line in ("syscalls:", *_block_rule(names))])


def _apply(editor: Editor, mapping: Node, profile: Profile, change: _Change) -> None:
    rules = mapping.at("syscalls")
    if rules is None or rules.kind != LIST:
        _add_first_rule(editor, mapping, change.added)
        return
    emptied = [index for index, names in change.removed.items() if names >= set(profile.rules[index].names)]
    for index in change.removed.keys() - emptied:
        _remove_names(editor, rules.children[index], change.removed[index])
    needs_rule = bool(change.added) and not _add_names(editor, profile, rules, change.added)
    if rules.is_flow:
        model = rules.children[-1] if rules.children else None
        editor.change_flow(rules, emptied, [_flow_rule(editor, change.added, model)] if needs_rule else [])
        return
    editor.change_block(rules, emptied, _block_rule(change.added) if needs_rule else [])
    if len(emptied) == len(rules.children) and not needs_rule and (entry := mapping.entry("syscalls")):
        colon = editor.text.index(":", entry[0].end) + 1
        editor.replace(colon, colon, " []")


def _apart_from(names: set[str], profiles: Sequence[Profile]) -> list[object]:
    """All that the profiles say of other syscalls."""
    said: list[object] = []
    for profile in profiles:
        said.append({**vars(profile), "rules": None, "notes": None, "gaps": None})
        for rule in profile.rules:
            if others := tuple(name for name in rule.names if name not in names):
                said.append(rule._replace(number=0, names=others))
    return said


def _chains(text: str, source: str, family: Sequence[Abi]) -> list[list[Profile]]:
    profiles = find_profiles(text, source, family).profiles
    return [with_bases(profile, profiles) for profile in profiles]


def _with_changes(text: str, changes: Sequence[tuple[Profile, _Change]], layer: int = 0) -> str:
    """`layer` is the number of strings around this text, in the file."""
    editor, root = Editor(text), tree_of(text)
    by_holder: dict[Place | None, list[tuple[Profile, _Change]]] = {}
    for profile, change in changes:
        if len(profile.holders) == layer:
            _apply(editor, _found(root.at(*profile.place)), profile, change)
        else:
            by_holder.setdefault(profile.holders[layer], []).append((profile, change))
    for holder, inner_changes in by_holder.items():
        string = _found(root.at(*holder or ()))
        editor.replace_string(string, _with_changes(string.value or "", inner_changes, layer + 1))
    return editor.edited()


def _edited(text: str, source: str, family: Sequence[Abi], machine: Machine) -> str:
    """Bases come first, since what they allow needs no change in the profiles that build on them."""
    chains = _chains(text, source, family)
    for depth in sorted(set(map(len, chains))):
        changes = [(chain[0], _change(chain, family, machine)) for chain in chains if len(chain) == depth]
        changes = [(profile, change) for profile, change in changes if any(change)]
        if any(None in profile.holders for profile, _ in changes):
            raise _CannotEdit
        text = _with_changes(text, changes)
        chains = _chains(text, source, family)
    return text


def _side_effects(before: Sequence[Profile], after: Sequence[Profile], family: Sequence[Abi]) -> Iterator[str]:
    """Naming a newer syscall moves the bound of runc's stub."""
    old, new = (RuleFilter(chain, family, ENOSYS_STUB) for chain in (before, after))
    for abi in old.abis:
        moved = [name for name in abi.numbers if old.is_stubbed(abi, name) and not new.is_stubbed(abi, name)]
        moved = [name for name in moved if name not in new.rules and new.outcomes(abi, name) != old.outcomes(abi, name)]
        if moved:
            yield (
                f"After this fix, runc answers {len(moved)} more {abi.name} syscalls, such as {moved[0]}, with "
                f"{filters.spell(new.default)} instead of ENOSYS. "
                "To avoid that, set defaultAction to SCMP_ACT_ERRNO and defaultErrnoRet to 38."
            )


def fixed_text(text: str, source: str, family: Sequence[Abi], machine: Machine) -> tuple[str, list[str]]:
    """The text, and warnings. It is read and judged again: the fallbacks must be allowed, and all else unchanged."""
    before = _chains(text, source, family)
    needed = {name for chain in before for name in _needed(chain, family, machine)}
    if not needed:
        return text, []
    try:
        fixed = _edited(text, source, family, machine)
        after = _chains(fixed, source, family)
        old, new = (_apart_from(needed, [chain[0] for chain in chains]) for chains in (before, after))
        if old != new or any(_needed(chain, family, machine) for chain in after):
            raise _CannotEdit
    except (_CannotEdit, InputError):
        raise InputError(
            f"--fix cannot change {source} safely: its rules are encoded, shared by aliases, or laid out unusually",
            f"Edit it by hand: remove {', '.join(sorted(needed))} from the deny rules, and add an allow rule.",
        ) from None
    effects = (effect for pair in zip(before, after, strict=True) for effect in _side_effects(*pair, family))
    return fixed, list(dict.fromkeys(effects))
