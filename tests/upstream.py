"""The providers' API descriptions and recorded answers, which we may not redistribute."""

import json
import os
from pathlib import Path

import pytest

DEFAULT = Path(__file__).parents[2] / "shared" / "upstream"


def upstream(path):
    folder = Path(os.environ.get("LEASEGUARD_UPSTREAM", DEFAULT))
    if not folder.is_dir():
        pytest.skip(
            "the providers' descriptions are absent; LEASEGUARD_UPSTREAM names their folder"
        )
    return json.loads((folder / path).read_text())
