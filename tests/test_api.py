"""The public API is whole: whatever a public function can hand out has a public, documented name."""

import ast
import dataclasses
import inspect
import typing

import vdsoscope

PUBLIC = {name: getattr(vdsoscope, name) for name in vdsoscope.__all__}
FUNCTIONS = [each for each in PUBLIC.values() if inspect.isfunction(each)]
CLASSES = {each for each in PUBLIC.values() if inspect.isclass(each) and not issubclass(each, Exception)}


def hints_of(thing):
    yield from typing.get_type_hints(thing).values()
    if inspect.isclass(thing):
        for name, member in vars(thing).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and (name == "__next__" or not name.startswith("_")):
                yield from typing.get_type_hints(function).values()


def reachable_classes():
    found, waiting = set(), [hint for function in FUNCTIONS for hint in hints_of(function)]
    while waiting:
        hint = waiting.pop()
        waiting += typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith("vdsoscope") and hint not in found:
            found.add(hint)
            waiting += hints_of(hint)
    return found


def test_the_exported_types_are_those_that_the_functions_reach():
    assert reachable_classes() == CLASSES
    assert {vdsoscope.Caller, vdsoscope.Address, vdsoscope.CostChange} <= CLASSES


def test_each_is_exported_under_its_own_name():
    assert [name for name, each in PUBLIC.items() if each.__name__ != name] == []


def test_each_has_a_docstring_that_somebody_wrote():
    # A dataclass without one gets its signature in its place.
    assert [name for name, each in PUBLIC.items() if not each.__doc__ or each.__doc__.startswith(f"{name}(")] == []


def test_functions_are_annotated_in_full():
    for function in FUNCTIONS:
        assert set(typing.get_type_hints(function)) == {*inspect.signature(function).parameters, "return"}


def test_results_and_rows_are_frozen_dataclasses():
    for each in CLASSES - {vdsoscope.Address, vdsoscope.TraceLog, vdsoscope.Warp, vdsoscope.Watch}:
        assert dataclasses.is_dataclass(each), each
        assert each.__dataclass_params__.frozen, each


def test_a_type_checker_sees_the_same_names():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(vdsoscope))) if isinstance(node, ast.ImportFrom)]
    seen = {alias.name: node.module for node in imports for alias in node.names if node.module != "typing"}
    assert seen == {name: each.__module__ for name, each in PUBLIC.items()}
