"""`--help` in plain text, with commands and options under the job that each is for.

The job is typer's `rich_help_panel`, which typer itself shows only by loading rich. Its formatter has no public type.
"""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

_Entry = tuple[str, tuple[str, str]]  # a heading, and a row under it
_ARGUMENTS, _OPTIONS, _OTHER_OPTIONS = "Arguments", "Options", "Other options"


def _write_sections(formatter: Any, entries: Iterable[_Entry]) -> None:
    """In the order in which the headings first appear, and with the same columns in all."""
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, row in entries:
        sections.setdefault(heading, []).append(row)
    width = max(len(name) for rows in sections.values() for name, _ in rows)
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl([(name.ljust(width), text) for name, text in rows])


def _parameters(command: TyperCommand | TyperGroup, context: Any) -> list[_Entry]:
    by_job, others = [], []
    arguments = []
    for parameter in command.get_params(context):
        row = parameter.get_help_record(context)
        if row is None:  # it is hidden
            continue
        if parameter.param_type_name == "argument":
            arguments.append((_ARGUMENTS, row))
        elif job := getattr(parameter, "rich_help_panel", None):
            by_job.append((job, row))
        else:
            others.append(row)
    heading = _OTHER_OPTIONS if by_job else _OPTIONS
    return [*arguments, *by_job, *((heading, row) for row in others)]


class GroupedCommands(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        entries = [
            (getattr(command, "rich_help_panel", ""), (name, command.get_short_help_str(formatter.width)))
            for name, command in self.commands.items()
        ]
        _write_sections(formatter, entries)
        _write_sections(formatter, _parameters(self, ctx))


class GroupedOptions(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, _parameters(self, ctx))
