"""`--help` in plain text, with commands and options under the job that each is for.

The job is typer's `rich_help_panel`, which typer itself shows only by loading rich. Its formatter has no public type.
"""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

Row = tuple[str, str]  # a name, and its help
Sections = dict[str, list[Row]]  # by heading
ARGUMENTS, OPTIONS, _OTHER_OPTIONS = "Arguments", "Options", "Other options"


def _grouped(entries: Iterable[tuple[str, Row]]) -> Sections:
    """In the order in which the headings first appear."""
    sections: Sections = {}
    for heading, row in entries:
        sections.setdefault(heading, []).append(row)
    return sections


def _write_sections(formatter: Any, sections: Sections) -> None:
    """With the same columns in all."""
    width = max(len(name) for rows in sections.values() for name, _ in rows)
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl([(name.ljust(width), text) for name, text in rows])


def parameter_sections(command: TyperCommand | TyperGroup, context: Any) -> Sections:
    by_job, others = [], []
    arguments = []
    for parameter in command.get_params(context):
        row = parameter.get_help_record(context)
        if row is None:  # it is hidden
            continue
        if parameter.param_type_name == "argument":
            arguments.append((ARGUMENTS, row))
        elif job := getattr(parameter, "rich_help_panel", None):
            by_job.append((job, row))
        else:
            others.append(row)
    heading = _OTHER_OPTIONS if by_job else OPTIONS
    return _grouped([*arguments, *by_job, *((heading, row) for row in others)])


def command_sections(group: TyperGroup, longest_help: int) -> Sections:
    return _grouped(
        (getattr(command, "rich_help_panel", ""), (name, command.get_short_help_str(longest_help)))
        for name, command in group.commands.items()
    )


class GroupedCommands(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, command_sections(self, formatter.width))
        _write_sections(formatter, parameter_sections(self, ctx))


class GroupedOptions(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, parameter_sections(self, ctx))
