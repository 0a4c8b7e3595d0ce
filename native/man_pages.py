"""Write a man page for each command, from the same text as its `--help`: `python -m native.man_pages FOLDER`.

docutils writes the roff. The generators for click cannot be used: typer has its own copy of click, so they do not
recognise its options. The pages have no date, so that a build is reproducible.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer
from docutils import nodes
from docutils.core import publish_from_doctree
from docutils.utils import new_document
from typer.core import TyperCommand, TyperGroup

import vdsoscope
from vdsoscope.cli import STAND_INS, make_app
from vdsoscope.cli.help import ARGUMENTS, OPTIONS, Row, Sections, command_sections, parameter_sections

_PROGRAM = "vdsoscope"
_VERBATIM = "\b\n"  # starts a paragraph that typer does not reflow
_EXAMPLE_HEADINGS = ("Example:", "Examples:", "Where to start:")
_ANY_LENGTH = sys.maxsize
_NO_HYPHENATION = ".nr HY 0\n.nh\n.ds AD l\n.ad l\n"  # nor justification. groff's macros reset both from HY and AD
_STATUSES = [
    ("0", "Success."),
    ("1", "A check that you asked for failed."),
    ("2", "Bad usage or bad input."),
    ("3", "This machine or this user cannot do what you asked."),
]
_STATUS_OF_STAND_INS = (
    "trace and warp exit with the status of the command that they run. Their own errors give 125, "
    "and a command that cannot be run gives 126 or 127."
)


def _section(title: str, *content: nodes.Node) -> nodes.section:
    return nodes.section("", nodes.title(text=title), *content)


def _lines(lines: Iterable[str]) -> nodes.line_block:
    """Unlike a literal block, this is not indented further, which leaves more room for a long example."""
    return nodes.line_block("", *(nodes.line(text=line) for line in lines))


def _table(rows: Iterable[Row]) -> nodes.definition_list:
    table = nodes.definition_list()
    for name, text in rows:
        meaning = nodes.definition("", nodes.paragraph(text=text))
        table += nodes.definition_list_item("", nodes.term(text=name), meaning)
    return table


def _subsections(sections: Sections) -> list[nodes.Element]:
    return [
        _table(rows) if heading == OPTIONS else _section(heading, _table(rows)) for heading, rows in sections.items()
    ]


def _description_and_examples(help: str) -> tuple[list[nodes.Element], list[nodes.Element]]:
    description: list[nodes.Element] = []
    examples: list[nodes.Element] = []
    for paragraph in help.split("\n\n"):
        heading, _, body = paragraph.removeprefix(_VERBATIM).partition("\n")
        if heading in _EXAMPLE_HEADINGS:
            examples.append(_lines(textwrap.dedent(body).splitlines()))
        elif paragraph.startswith(_VERBATIM):
            description.append(_lines([heading, *body.splitlines()]))
        else:
            description.append(nodes.paragraph(text=" ".join(paragraph.split())))
    return description, examples


def _docinfo() -> nodes.docinfo:
    section = nodes.field("", nodes.field_name(text="Manual section"), nodes.field_body("", nodes.paragraph(text="1")))
    return nodes.docinfo("", section, nodes.version(text=f"{_PROGRAM} {vdsoscope.__version__}"))


def _commands(group: TyperGroup) -> nodes.section:
    by_job = command_sections(group, _ANY_LENGTH)
    pages = {job: [(f"{_PROGRAM}-{name}(1)", text) for name, text in rows] for job, rows in by_job.items()}
    return _section("Commands", *_subsections(pages))


def _page(name: str, command: TyperCommand | TyperGroup, context: typer.Context) -> nodes.document:
    description, examples = _description_and_examples(inspect.cleandoc(command.help or ""))
    options = parameter_sections(command, context)
    arguments = options.pop(ARGUMENTS, [])
    usage = nodes.Text(" ".join(["", *command.collect_usage_pieces(context)]))

    page = new_document(name)
    page += nodes.title(text=name)
    page += nodes.subtitle(text=command.get_short_help_str(_ANY_LENGTH).removesuffix("."))
    page += _docinfo()
    page += _section("Synopsis", nodes.paragraph("", "", nodes.strong(text=context.command_path), usage))
    page += _section("Description", *description)
    if isinstance(command, TyperGroup):
        page += _commands(command)
    if arguments:
        page += _section(ARGUMENTS, _table(arguments))
    page += _section(OPTIONS, *_subsections(options))
    page += _section("Examples", *examples)
    if isinstance(command, TyperGroup):
        page += _section("Exit status", _table(_STATUSES), nodes.paragraph(text=_STATUS_OF_STAND_INS))
    elif context.info_name in STAND_INS:
        page += _section("Exit status", nodes.paragraph(text=_STATUS_OF_STAND_INS))
    page += _section("See also", nodes.paragraph(text=f"{_PROGRAM}(1)" if context.parent else "strace(1), vdso(7)"))
    return page


def _roff(page: nodes.document) -> str:
    """With headings in capitals, and without hyphenation, which would split flags."""
    written = publish_from_doctree(page, writer="manpage", settings_overrides={"_disable_config": True})
    roff = re.sub(r"(?m)^\.SH .*", lambda heading: heading[0].upper(), written.decode())
    return roff.replace(".SH NAME\n", f"{_NO_HYPHENATION}.SH NAME\n")


def _write_tree(folder: Path, command: Any, context: typer.Context) -> Iterator[Path]:
    name = context.command_path.replace(" ", "-")
    path = folder / f"{name}.1"
    path.write_text(_roff(_page(name, command, context)), encoding="utf-8")
    yield path
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _write_tree(folder, subcommand, typer.Context(subcommand, context, word))


def write_pages(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    group = typer.main.get_command(make_app())
    return list(_write_tree(folder, group, typer.Context(group, info_name=_PROGRAM, **group.context_settings)))


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]))
