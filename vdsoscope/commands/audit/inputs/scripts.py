"""What a script's #! line runs, and what is left unread when only that is audited."""

import os
import re
import shlex

from vdsoscope.commands.audit.inputs.refusals import Refusal
from vdsoscope.commands.audit.loading.loader import Loader
from vdsoscope.commands.audit.unread import Unread

LONGEST_LINE = 256  # the kernel reads no more
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EXECVP_PATH = "/bin:/usr/bin"  # with no PATH at all
_SPLIT = re.compile(r"^(?:-([iv]*)S|--split-string[= ])")
_TAKES_A_VALUE = re.compile(r"-[iv]*[uCa]|--unset|--chdir|--argv0")
_CLEARS = re.compile(r"-|-v*i[iv]*|--ignore-environment")
_SHELL = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi|ya|rba)?sh[\d.]*|busybox")
_UNREAD = (
    (_SHELL, "the commands that {} runs"),
    (re.compile(r"python.*|pypy.*"), "the extension modules that {} imports or the programs that it starts"),
    (re.compile(r"node(js)?|bun|deno"), "the native addons that {} loads or the programs that it starts"),
    (re.compile(r".*", re.DOTALL), "the native modules that {} loads or the programs that it starts"),
)


class MissingInterpreter(Refusal):
    def __init__(self, interpreter: str, where: str, remedy: str) -> None:
        super().__init__(f"its interpreter, {interpreter}, cannot be found{where}", remedy)
        self.interpreter = interpreter


def first_line(start: bytes) -> str | None:
    """What follows the #!, or None if this is no script."""
    text = start[:LONGEST_LINE].decode("utf-8-sig", "surrogateescape")
    if not text.startswith("#!") or text.startswith("#!["):  # Rust source starts like that
        return None
    return re.split(r"[\n\0]", text[2:])[0].strip()


def _command_of_env(arguments: str, search: str) -> tuple[str | None, str]:
    """The command, and the PATH in which env looks for it."""
    try:
        words = shlex.split(_SPLIT.sub(lambda split: f"-{split[1]} " if split[1] else "", arguments))
    except ValueError:
        raise Refusal("its #! line has a quote that is not closed", "Correct its first line.") from None
    rest = iter(words)
    for word in rest:
        if _TAKES_A_VALUE.fullmatch(word):
            next(rest, None)
        elif _CLEARS.fullmatch(word):
            search = _EXECVP_PATH
        elif word.startswith("PATH="):
            search = word.removeprefix("PATH=").replace("${PATH}", search)
        elif not word.startswith("-") and "=" not in word:
            return word, search
    return None, search


def interpreter_of(line: str, loader: Loader) -> str:
    """Seen through env."""
    if not line:
        raise Refusal("its #! line names no interpreter", "Audit the shell that runs it.")
    program, *arguments = line.split(maxsplit=1)
    if os.path.basename(program) != "env":
        return program
    name, search = _command_of_env("".join(arguments), loader.environment.get("PATH", _USUAL_PATH))
    if not name or "/" in name:
        return name or program
    for folder in search.split(":"):
        path = os.path.join(folder, name)
        if loader.root.is_file(path) and os.access(loader.root.real(path), os.X_OK):
            return path
    raise MissingInterpreter(name, " in PATH", "Install it, or audit that interpreter by its path.")


def unread_part(script: str, interpreter: str) -> Unread:
    what = next(text for pattern, text in _UNREAD if pattern.fullmatch(os.path.basename(interpreter)))
    reason = f"only its interpreter, {interpreter}, was audited, not {what.format(os.path.basename(script))}"
    return Unread(script, reason, "Audit the programs and modules that it runs.", is_script=True)
