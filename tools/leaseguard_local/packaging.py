"""What `sam package` does, less the third-party wheels: handlers use this Python's own."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from samtranslator.yaml_helper import yaml_parse

import leaseguard
from leaseguard.services import aws

_PACKAGED = Path(__file__).with_name("application")
APPLICATION = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]
_BUCKET = "leaseguard-artifacts"


def load_template(checkout: Path | None = None) -> dict[str, Any]:
    return dict(yaml_parse(((checkout or APPLICATION) / "template.yaml").read_text()))  # type: ignore[no-untyped-call]


def package(template: dict[str, Any], checkout: Path | None = None) -> str:
    """Uploads the code, and returns the template with its paths pointing at the uploads."""
    s3, root = aws.client("s3"), checkout or APPLICATION
    core = checkout / "layers/core/leaseguard" if checkout else Path(leaseguard.__file__).parent
    s3.create_bucket(Bucket=_BUCKET)
    for resource in template["Resources"].values():
        properties = resource.get("Properties", {})
        for field in properties.keys() & {"CodeUri", "ContentUri", "DefinitionUri"}:
            if field == "ContentUri":
                body = _zip(core, "python/leaseguard")
            elif field == "CodeUri":
                body = _zip(root / properties[field], "")
            else:
                body = (root / properties[field]).read_bytes()
            key = hashlib.sha256(body).hexdigest()  # An update deploys only what has a new key.
            s3.put_object(Bucket=_BUCKET, Key=key, Body=body)
            properties[field] = f"s3://{_BUCKET}/{key}"
    return json.dumps(template)


def _zip(folder: Path, prefix: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.write(path, Path(prefix, path.relative_to(folder)))
    return buffer.getvalue()
