"""What `sam package` does, less the third-party wheels: handlers use this Python's own."""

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


def load_template() -> dict[str, Any]:
    return dict(yaml_parse((APPLICATION / "template.yaml").read_text()))  # type: ignore[no-untyped-call]


def package(template: dict[str, Any]) -> str:
    """Uploads the code, and returns the template with its paths pointing at the uploads."""
    s3 = aws.client("s3")
    s3.create_bucket(Bucket=_BUCKET)
    for name, resource in template["Resources"].items():
        properties = resource.get("Properties", {})
        for field in properties.keys() & {"CodeUri", "ContentUri", "DefinitionUri"}:
            if field == "ContentUri":
                body = _zip(Path(leaseguard.__file__).parent, "python/leaseguard")
            elif field == "CodeUri":
                body = _zip(APPLICATION / properties[field], "")
            else:
                body = (APPLICATION / properties[field]).read_bytes()
            s3.put_object(Bucket=_BUCKET, Key=name, Body=body)
            properties[field] = f"s3://{_BUCKET}/{name}"
    return json.dumps(template)


def _zip(folder: Path, prefix: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.write(path, Path(prefix, path.relative_to(folder)))
    return buffer.getvalue()
