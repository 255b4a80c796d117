"""Reading the files that users give."""

import json
from pathlib import Path

from leaseguard.model.config import MOST_CONFIG_BYTES, Config, parse_config
from leaseguard.model.errors import BadInput

DEFAULT_CONFIG = Path("leaseguard.toml")


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; check the path") from None
    if len(raw) > most_bytes:
        raise BadInput(f"{path}: is over {most_bytes:,} bytes; check that it is the right file")
    # All that we read is ASCII; a stray byte in a comment or another column does no harm.
    return "\n".join(raw.decode(json.detect_encoding(raw), errors="replace").splitlines())


def read_config(path: Path) -> Config:
    text = read_text(path, MOST_CONFIG_BYTES)
    try:
        config = parse_config(text)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    if not config.accounts:
        raise BadInput(f"{path}: accounts: there are none; add an [accounts.NAME] table")
    return config
