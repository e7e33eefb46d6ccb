"""Rewrites the Python keywords in the engine's messages as flags: `device='cpu'` becomes --device cpu."""

import argparse
import ast
import logging
import re
import shlex
from collections.abc import Mapping

from dlsm.launch.cli.parser import format_flag

OPTION_PATTERN = re.compile(r"`([a-z][a-z0-9_]*)(?:=([^`]+))?`")


class FlagFormatter(logging.Formatter):
    """Formats log records and error messages for the command line.

    Attributes:
        actions: The arguments by their Python keywords. Other words in backticks are left unchanged.
    """

    def __init__(self, actions: Mapping[str, argparse.Action]) -> None:
        super().__init__()
        self.actions = dict(actions)

    def format(self, record: logging.LogRecord) -> str:
        """Return the message of `record` with flags for keywords."""
        return self.rewrite_options(super().format(record))

    def rewrite_options(self, message: str) -> str:
        """Return `message` with flags for keywords."""
        return OPTION_PATTERN.sub(self._format_option, message)

    def _format_option(self, match: re.Match[str]) -> str:
        name, value_text = match.groups()
        if (action := self.actions.get(name)) is None:
            return match[0]
        flag = format_flag(name) if action.option_strings else str(action.metavar)
        if value_text is None:
            return flag
        try:
            value = ast.literal_eval(value_text)
        except (ValueError, SyntaxError):
            return f"{flag} {value_text}"
        if value is True and action.nargs == 0:
            return flag
        negative_flag = f"--no-{flag[2:]}"
        if value is False and (negative_flag in action.option_strings or action.nargs != 0):
            return negative_flag
        if value is None or value is False:
            return f"no {flag}"
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return f"{flag} {shlex.quote(text) if text.isprintable() else repr(text)}"
