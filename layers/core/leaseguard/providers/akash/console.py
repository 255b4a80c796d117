"""Akash Console, for a wallet that it manages. It only writes: the truth comes from the chain."""

from typing import Any

import httpx
from pydantic import ValidationError

from leaseguard.providers import remote


class _Error(remote.Wire):
    message: str = ""
    code: str | None = None


class Console:
    def __init__(self, endpoint: str, key: str) -> None:
        self._endpoint = endpoint
        self._key = key

    def close(self, dseq: str) -> None:
        self._call("DELETE", f"/v1/deployments/{dseq}")

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        headers = {"x-api-key": self._key}
        url = self._endpoint + path
        response = remote.send(method, url, remote.deadline(), headers=headers, **options)
        if response.is_success:
            return response
        try:
            error = _Error.model_validate_json(response.content)
        except ValidationError:
            error = _Error(message="not from Console's API")
        detail = remote.printable(error.message.replace(self._key, "[key]"), 200)
        raise remote.Rejected("Console", response.status_code, detail)
