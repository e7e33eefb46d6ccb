"""An argument parser whose flags derive from the option declarations.

It uses argparse because tyro and cyclopts take 0.4 s or more to print `--help` for these options.
"""

import argparse
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NoReturn, get_args, get_origin, get_type_hints

from dlsm.engine.config.options import DataSource, Option, get_options
from dlsm.engine.errors import DlsmError

if TYPE_CHECKING:
    import pyarrow as pa

type CommandResult = Mapping[str, object] | Iterable[pa.RecordBatch]


class CommandParser(argparse.ArgumentParser):
    """A parser that raises `DlsmError` and omits absent flags from its result, so that they override nothing.

    Attributes:
        actions: Each argument by its Python keyword.
    """

    def __init__(self, **options: Any) -> None:
        self.actions: dict[str, argparse.Action] = {}
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        """Raise `DlsmError` instead of printing the usage."""
        raise DlsmError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        """Add an argument, and record it in `actions`."""
        action = super().add_argument(*names, **options)
        self.actions[action.dest] = action
        return action

    def add_options(self, group: Any, title: str | None = None) -> None:
        """Add a flag for each option of the `TypedDict` `group`, in a section of the help if `title` is given."""
        section = self.add_argument_group(title) if title else self
        hints = get_type_hints(group)
        for name, option in get_options(group).items():
            is_required = name in group.__required_keys__
            self.actions[name] = section.add_argument(
                format_flag(name), required=is_required, help=_format_help(option), **_get_parsing(hints[name], option)
            )
            if {str, bool} <= set(_list_union_members(hints[name])):
                section.add_argument(format_flag(f"no_{name}"), dest=name, action="store_false", help=f"use no {name}s")


class CommandRegistry:
    """The subcommands of a parser."""

    def __init__(self, parser: CommandParser) -> None:
        self._subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(self, name: str, description: str, handler: Callable[..., CommandResult]) -> CommandParser:
        """Add a command whose `handler` takes the given arguments as keywords and returns a summary or rows."""
        parser = self._subparsers.add_parser(name, help=description, description=description)
        parser.set_defaults(handler=handler, parser=parser)
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return parser

    def collect_actions(self) -> dict[str, argparse.Action]:
        """Return the flags of all commands by their Python keywords."""
        actions = [action for parser in self._subparsers.choices.values() for action in parser.actions.values()]
        return {action.dest: action for action in actions if action.option_strings}


def format_flag(name: str) -> str:
    """Return the flag of the Python keyword `name`."""
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def _get_parsing(hint: Any, option: Option) -> dict[str, Any]:
    """Return the keywords of `add_argument` for an option of type `hint`. The API validates the parsed value."""
    members = _list_union_members(hint)
    if bool in members and str not in members:
        # `--flag` alone suffices if the default is False.
        return {"action": "store_true" if option.default is False else argparse.BooleanOptionalAction}
    if all(get_origin(member) is Literal for member in members):
        return {"choices": [choice for member in members for choice in get_args(member)]}
    convert: Callable[[str], object] = str
    metavar = "NAME"
    if list[str] in members:
        convert = _parse_names
    elif DataSource in members or PathLike in members:
        metavar = "F"
    elif str not in members:
        convert, metavar = _NUMBER_PARSERS[next(member for member in _NUMBER_PARSERS if member in members)]
    return {"type": convert, "metavar": option.metavar or metavar}


def _list_union_members(hint: Any) -> list[Any]:
    """Return the alternatives of a type hint without None."""
    if get_origin(hint) in (None, Literal, list, tuple):
        return [hint]
    return [member for member in get_args(hint) if member is not type(None)]


def _format_help(option: Option) -> str:
    has_default = option.default is not None and option.default is not False
    default = "on" if option.default is True else option.default
    return (f"{option.help} (default: {default})" if has_default else option.help).replace("%", "%%")


def _parse_names(text: str) -> list[str]:
    return text.split(",")


def _parse_integers(text: str) -> list[int]:
    try:
        return [int(field) for field in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected integers separated by commas, not {text!r}") from None


_NUMBER_PARSERS: dict[Any, tuple[Callable[[str], object], str]] = {
    list[int]: (_parse_integers, "N,N"),
    float: (float, "X"),
    int: (int, "N"),
}
