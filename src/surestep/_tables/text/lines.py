"""A text file's lines, in UTF-8 whatever it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from surestep._core import InputError, Option, quoted
from surestep._tables.local import LocalFile

LONGEST_LINE = 1 << 24


def blocks(file: LocalFile, encoding: str, size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time. Each ends in LF or CRLF, but perhaps the last."""
    try:
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError as error:
        problem = f" {quoted(encoding)} is not a text encoding"
        raise InputError(Option("encoding"), problem) from error
    try:
        with file.open() as stream:
            if is_utf8 and stream.peek().startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            if is_utf8 and b"\0" in file.start[:2]:
                raise UnicodeError  # UTF-16 with no mark: no name starts so, yet it would pass.
            if is_utf8 and (b"\n" in (start := stream.peek()) or not re.search(b"\r.", start)):
                while block := stream.read(size) + _ended(stream, file):
                    if not block.isascii():
                        block.decode()
                    yield block
            else:
                text = io.TextIOWrapper(stream, encoding)
                while lines := text.read(size) + _ended(text, file):
                    yield lines.encode()
    except UnicodeError as error:
        problem = f"{file.name} is not {encoding} text; pass "
        examples = ", such as cp1252, utf-16 or (with no byte-order mark) utf-16-le"
        raise InputError(problem, Option("encoding"), examples) from error


def _ended(stream: Any, file: LocalFile) -> Any:
    """The rest of the line."""
    if len(rest := stream.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise InputError(f"{file.name} has a line past the limit of {LONGEST_LINE:,} characters")
    return rest


def split(block: bytes) -> list[str]:
    return io.StringIO(block.decode(), "\n").readlines()


def lines(file: LocalFile, encoding: str) -> Iterator[str]:
    return (line for block in blocks(file, encoding, 1 << 16) for line in split(block))
