"""Calls to the owner's backend, signed as Standard Webhooks."""

import json
import secrets
from typing import Any, Literal

import httpx
from pydantic import ConfigDict, ValidationError
from standardwebhooks import Webhook

from leaseguard.model.errors import RemoteError, explain
from leaseguard.model.times import utcnow
from leaseguard.model.values import Foreign, Value
from leaseguard.services import outbound

WAIT_SECONDS = 15  # Standard Webhooks asks for 15 to 30 seconds.


class Gone(RemoteError):
    """The endpoint wants no more calls."""


class HookAnswer(Value):
    model_config = ConfigDict(extra="ignore")

    attempt: str
    state: Literal["running", "done", "failed"]
    reference: Foreign | None = None
    bytes: int = 0
    files: int | None = None
    files_expected: int | None = None
    error: Foreign | None = None


def send(
    url: str, secret: str, message_id: str, type_: str, data: Any, seconds: float = WAIT_SECONDS
) -> httpx.Response:
    now = utcnow()
    body = json.dumps({"type": type_, "version": 1, "timestamp": now.isoformat(), "data": data})
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }
    response = outbound.post(url, content=body, headers=headers, timeout=seconds)
    if not response.is_success:
        status, retry_at = response.status_code, outbound.retry_at(response)
        raise (Gone if status == 410 else RemoteError)(f"it answered {status}", retry_at=retry_at)
    return response


def ask(url: str, secret: str, type_: str, data: dict[str, Any], seconds: float) -> HookAnswer:
    response = send(url, secret, f"msg_{secrets.token_hex(12)}", type_, data, seconds)
    try:
        answer = HookAnswer.model_validate_json(response.content)
    except ValidationError as error:
        raise RemoteError(f"its answer has the wrong shape ({explain(error)})") from None
    if answer.attempt != data["attempt"]:
        raise RemoteError("it answered for another attempt")
    return answer
