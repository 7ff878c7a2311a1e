"""What the user is told: messages whose options are data, and the error for bad input."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

LONGEST_QUOTE = 60


class Option(NamedTuple):
    """A keyword of `surestep.fit` or of a model's method, with the value to give it, if any."""

    name: str
    value: str | bool | int | float | None = None

    def as_keyword(self) -> str:
        return f"{self.name}=" + ("" if self.value is None else repr(self.value))

    def as_flag(self) -> str:
        flag = f"--{'no-' if self.value is False else ''}{self.name.replace('_', '-')}"
        if self.value is None or isinstance(self.value, bool):
            return flag
        return f"{flag} {shlex.quote(str(self.value))}"


class Message(str):
    """Words and options. As a string it is spelled for Python; `for_command` spells flags.

    >>> message = Message("pass ", Option("date_order", "dmy"))
    >>> str(message), for_command(message)
    ("pass date_order='dmy'", 'pass --date-order dmy')
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        flat = tuple(each for part in parts for each in getattr(part, "parts", [part]))
        message = super().__new__(cls, _spelled(flat, Option.as_keyword))
        message.parts = flat
        return message

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, schema_of: Callable[[Any], Any]) -> Any:
        """On file it is a string or, if it has options, the list of its parts."""
        from pydantic_core import core_schema

        def written(message: str) -> Any:
            return str(message) if for_command(message) == message else Message(message).parts

        return core_schema.no_info_after_validator_function(
            lambda read: cls(read) if isinstance(read, str) else cls(*read),
            schema_of(str | list[str | Option]),
            serialization=core_schema.plain_serializer_function_ser_schema(written),
        )


def for_command(message: str) -> str:
    return _spelled(Message(message).parts, Option.as_flag)


def _spelled(parts: Sequence[str | Option], spell: Callable[[Option], str]) -> str:
    return "".join(spell(part) if isinstance(part, Option) else part for part in parts)


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the fix."""

    def __init__(self, *parts: str | Option) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    @property
    def option(self) -> Option | None:
        """The option that settles it, if one does."""
        return next((part for part in self.message.parts if isinstance(part, Option)), None)


def quoted(text: str) -> str:
    """The user's text as it appears in a message: in quotes, and short enough for one line."""
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "...")


def listed(texts: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(quoted(text) for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
