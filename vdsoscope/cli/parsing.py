"""What every command has in common: `-v`, both spellings of JSON, and a warning for each option that is ignored."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from vdsoscope.cli.help import GroupedOptions
from vdsoscope.cli.options import chosen_format
from vdsoscope.render.screen import Screen, warn

WARNINGS = "vdsoscope.warnings"  # in the context's `meta`
_VERBOSE = "Show the details that are left out on a terminal."


def _takes_one_value(parameter: Any) -> bool:
    return isinstance(parameter, TyperOption) and not (parameter.is_flag or parameter.count or parameter.multiple)


class Command(GroupedOptions):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(TyperOption(param_decls=["--verbose", "-v"], is_flag=True, default=False, help=_VERBOSE))
        self._has_own_formats = any(parameter.name == "format" for parameter in self.params)
        if not self._has_own_formats:
            self.params.append(TyperOption(param_decls=["--format"], hidden=True))

    def _overridden(self, context: Any, words: list[str]) -> list[str]:
        """A warning for each value that a later one replaces. They are found by parsing as if all were kept."""
        parameters = [copy.copy(parameter) for parameter in self.params]
        single = list(filter(_takes_one_value, parameters))
        for option in single:
            option.multiple = True
        given, _, _ = TyperCommand(self.name, params=parameters).make_parser(context).parse_args(words)
        warnings = []
        for option in single:
            values, flag = given.get(option.name or "", ()), option.opts[0]
            for value in dict.fromkeys(values):
                if value != values[-1]:
                    warnings.append(f"{flag} {value} is ignored: only the last one, {flag} {values[-1]}, counts.")
        return warnings

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)  # the parser uses them up
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing:  # as for completion
            ctx.meta[WARNINGS] = self._overridden(ctx, words)
        return rest

    def show_warnings(self, warnings: list[str]) -> None:
        for warning in warnings:
            warn(warning)

    def invoke(self, ctx: Any) -> Any:
        Screen.is_verbose = ctx.params.pop("verbose")
        if Screen.is_verbose and (ctx.params["json"] or ctx.params["format"] not in (None, "text")):
            ctx.meta[WARNINGS].append("--verbose is ignored: it affects only text output.")
        self.show_warnings(ctx.meta[WARNINGS])
        if not self._has_own_formats:
            format = chosen_format(ctx.params.pop("format"), ctx.params["json"], ["text", "json"])
            ctx.params["json"] = format == "json"
        return super().invoke(ctx)


class CommandThatWarnsItself(Command):
    """For one whose stderr may hold data."""

    def show_warnings(self, warnings: list[str]) -> None:
        pass
