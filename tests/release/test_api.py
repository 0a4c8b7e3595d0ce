"""A program written against a released API still runs. A name goes only if the changelog announces it."""

import inspect

import vdsoscope
from fixtures.released.surface import members_of, parameters_of, result_of
from tests.release.kept import each_entry, each_release, load
from tests.release.removals import Removals


def check_calls_bind(function, released):
    """The shortest and the longest released calls, by position and by name, reach the same parameters."""
    signature = inspect.signature(function)
    everything = {each["name"]: each["name"] for each in released}
    positional = [each["name"] for each in released if each["kind"] == "positional_or_keyword"]
    keywords = {name: name for name in everything if name not in positional}
    assert signature.bind(*positional, **keywords).arguments == everything
    assert signature.bind(**everything).arguments == everything
    signature.bind(**{each["name"]: None for each in released if each["default"] is None})
    defaults = {each["name"]: each["default"] for each in released if each["default"] is not None}
    assert {each["name"]: each["default"] for each in parameters_of(function) if each["name"] in defaults} == defaults


def each_kept(section):
    """Run a test for each function or class of that section, unless it was removed as a whole."""
    return each_entry("api.json", section, where=lambda release, name, entry: is_kept(release, f"vdsoscope.{name}"))


def is_kept(release, name):
    return name not in Removals(release.name)


@each_release
def test_every_name_is_still_exported(release):
    released = {name for name in load(release / "api.json")["all"] if is_kept(release, f"vdsoscope.{name}")}
    assert "trace" in released
    assert released - set(vdsoscope.__all__) == set()


@each_kept("classes")
def test_classes_keep_their_members(release, name, entry):
    released = {member for member in entry if is_kept(release, f"{name}.{member}")}
    assert released - set(members_of(getattr(vdsoscope, name))) == set()


@each_kept("functions")
def test_released_calls_bind_with_the_same_defaults(release, name, entry):
    released = [each for each in entry["parameters"] if is_kept(release, f"{name}({each['name']}=)")]
    check_calls_bind(getattr(vdsoscope, name), released)


@each_kept("functions")
def test_results_keep_their_fields_in_order_and_their_types(release, name, entry):
    released = {
        path: types for path, types in entry["result"].items() if is_kept(release, name + path.removeprefix("result"))
    }
    today = result_of(getattr(vdsoscope, name))
    assert [path for path in today if path in released] == list(released)
    assert {path: today[path] for path, types in released.items() if not set(today[path]) <= set(types)} == {}


@each_kept("errors")
def test_errors(release, name, entry):
    kind = getattr(vdsoscope, name)
    check_calls_bind(kind, entry["parameters"])
    assert set(entry["bases"]) <= {base.__name__ for base in kind.__mro__}
    error = kind("the cause", "The remedy.")
    assert (error.message, error.remedy, error.exit_status) == ("the cause", "The remedy.", entry["exit_status"])
