"""The user's config file."""

from pathlib import Path

from leaseguard.model.config import MOST_CONFIG_BYTES, Config
from leaseguard.model.errors import BadInput
from leaseguard.runtime.config_file import parse_config
from leaseguard_cli.files import check_decoded, read_text

DEFAULT_CONFIG = Path("leaseguard.toml")


def read_config(path: Path) -> Config:
    text = read_text(path, MOST_CONFIG_BYTES)
    try:
        config = parse_config(text)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    check_decoded(path, config.model_dump_json())
    if not config.accounts:
        raise BadInput(f"{path}: accounts: there are none; add an [accounts.NAME] table")
    return config
