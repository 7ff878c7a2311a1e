"""The error for anything that the user can put right, and help with wording it."""

from collections.abc import Sequence

LONGEST_QUOTE = 60


class InputError(Exception):
    """Bad input. The message is one line that names the cause and, where there is one, the fix."""


def quoted(text: str) -> str:
    """The user's text as it appears in a message: in quotes, and short enough for one line."""
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "...")


def listed(texts: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(quoted(text) for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
