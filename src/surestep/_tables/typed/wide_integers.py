"""Polars writes integers of 128 bits, for which Arrow refuses the whole file. So Arrow is shown a
schema with strings of 16 bytes in their place. The slots are those of its format's `.fbs` files."""

import base64
import io
import re
import struct
from collections.abc import Iterator
from typing import Any

_INT, _FIXED_SIZE_BINARY = 2, 15
_STORED = re.compile(rb"ARROW:schema\x18[\x80-\xff]*[\0-\x7f]([\w+/=]+)")


def as_bytes(stream: Any, form: str) -> tuple[tuple[int, bytes], dict[int, bool]]:
    """Return where to show what in the file, and by position whether each such column is signed."""
    tail = {"Parquet": 8, "Arrow": 10}.get(form)
    start = stream.seek(-tail, io.SEEK_END) if tail else stream.seek(4)
    size = int.from_bytes(stream.read(4), "little")
    start, content = stream.seek(start - size if tail else 8), stream.read(size)
    if stored := form == "Parquet" and _STORED.search(content):
        start, content = start + stored.start(1), base64.b64decode(stored[1])

    def read(code: str, at: int) -> int:
        return struct.unpack_from("<" + code, content, at)[0]

    def slot(pointer: int, k: int) -> int:
        """Where the table that is pointed to has its kth entry, or 0."""
        index = (table := pointer + read("I", pointer)) - read("i", table)
        offset = 4 + 2 * k < read("H", index) and read("H", index + 4 + 2 * k)
        return offset and table + offset

    def wide(pointer: int) -> Iterator[tuple[int | None, int]]:
        """Such fields in a vector, with their positions unless they are nested."""
        vector = pointer + read("I", pointer)
        for j in range(pointer and read("I", vector)):
            field = vector + 4 + 4 * j
            if read("B", slot(field, 2)) == _INT and read("i", slot(slot(field, 3), 0)) == 128:
                yield j, field
            yield from ((None, child) for _, child in wide(slot(field, 5)))

    shown, signs = bytearray(content), {}
    for j, field in wide(slot(slot(8 if stored else 0, 1 if form == "Arrow" else 2), 1)):
        shown[slot(field, 2)], shown[slot(slot(field, 3), 0)] = _FIXED_SIZE_BINARY, 16
        if j is not None:
            signs[j] = bool((sign := slot(slot(field, 3), 1)) and read("B", sign))
    return (start, base64.b64encode(shown) if stored else bytes(shown)), signs
