"""Reading the files that users give."""

import io
import json
from pathlib import Path

from leaseguard.model.errors import BadInput


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; check the path") from None
    if len(raw) > most_bytes:
        raise BadInput(f"{path}: is over {most_bytes:,} bytes; check that it is the right file")
    # A stray byte in a comment or an unused column does no harm. `check_decoded` finds the rest.
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors="replace").read()


def check_decoded(path: Path, used: str) -> None:
    """A pattern that has lost a letter would silently protect nothing."""
    if "\N{REPLACEMENT CHARACTER}" in used:
        raise BadInput(f"{path}: has a value with letters in an unknown encoding; save it as UTF-8")
