"""The router, which finds an event's route and turns any failure into an RFC 9457 problem.

Powertools' resolver is not used: it validates a body before it checks the token, and reads and
writes money through floats.
"""

import base64
import gzip
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import Annotated, Any, Literal, get_type_hints
from urllib.parse import unquote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from leaseguard.admin import tokens
from leaseguard.model.documents import Problem
from leaseguard.model.errors import (
    BadInput,
    Conflict,
    GuardError,
    NotFound,
    NotReady,
    Refused,
    RemoteError,
    explain,
)
from leaseguard.model.token import PodToken, Token, includes
from leaseguard.model.words import Scope
from leaseguard.runtime.guard import Guard, logger

Cursor = Annotated[str, Field(max_length=600)]
Limit = Annotated[int, Field(ge=1, le=500)]

MOST_BODY_BYTES = 512 * 1024
PROBLEM = "application/problem+json"
_STATUS = {
    BadInput: 422,
    NotFound: 404,
    Refused: 409,
    Conflict: 503,
    NotReady: 503,
    RemoteError: 502,
}


class Rejection(GuardError):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


@dataclass(frozen=True)
class Call:
    guard: Guard
    caller: str  # The audit trail names the caller so.
    secret: str = field(repr=False)
    job: str = ""  # Only a pod's token names a job.
    account: str | None = None  # The pod's token has this account.
    token: Token | None = None  # A pod's call has none.


@dataclass(frozen=True)
class Created:
    """An answer with status 201."""

    document: BaseModel


@dataclass(frozen=True)
class Html:
    """An answer for a browser."""

    text: str
    security_policy: str


@dataclass(frozen=True)
class Route:
    """A route, whose handler's annotations say what it takes: `body`, path names and a query."""

    method: str
    path: str
    scope: Scope | Literal["pod", "public"]
    handler: Callable[..., Any]
    status: int = 200

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path))

    @cached_property
    def parameters(self) -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(self.handler, include_extras=True)
        return {n: TypeAdapter(hint) for n, hint in hints.items() if n not in ("call", "return")}

    def is_required(self, name: str) -> bool:
        return inspect.signature(self.handler).parameters[name].default is inspect.Parameter.empty


def resolve(routes: Sequence[Route], guard: Guard, event: dict[str, Any]) -> dict[str, Any]:
    try:
        route, in_path = _match(routes, event["requestContext"]["http"]["method"], event["rawPath"])
        call = _authorize(guard, route, event.get("headers") or {})
        answer = route.handler(call, **_arguments(route, in_path, event))
    except Rejection as error:
        return _problem(error.status, str(error), error.headers)
    except GuardError as error:
        return _problem(
            next((n for kind, n in _STATUS.items() if isinstance(error, kind)), 500), str(error)
        )
    except Exception:  # noqa: BLE001 - The caller gets a problem, and the log the traceback.
        logger.exception("a request failed")
        return _problem(500, "the guard failed; try again, and see the log of its api function")
    if isinstance(answer, Created):
        return _respond(201, answer.document.model_dump_json(), {})
    if isinstance(answer, Html):
        return _html(answer, event.get("headers") or {})
    return _respond(route.status, answer.model_dump_json(), {})


def _match(routes: Sequence[Route], method: str, path: str) -> tuple[Route, dict[str, str]]:
    matches = {r.method: (r, found) for r in routes if (found := r.pattern.fullmatch(path))}
    if not matches:
        raise NotFound("there is no such route; check the path, which starts with /v1/")
    if method not in matches:
        allowed = ", ".join(matches)
        raise Rejection(405, f"this path takes {allowed}", allow=allowed)
    route, found = matches[method]
    return route, {name: unquote(value) for name, value in found.groupdict().items()}


def _authorize(guard: Guard, route: Route, headers: dict[str, str]) -> Call:
    if route.scope == "public":
        return Call(guard, "anyone", "")
    scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
    token = tokens.find(guard, secret.strip()) if scheme.lower() == "bearer" else None
    if token is None:
        raise Rejection(
            401,
            "Authorization: the token is missing, wrong, expired or revoked; send `Bearer <token>`",
            www_authenticate="Bearer",
        )
    if isinstance(token, PodToken) and route.scope == "pod":
        return Call(guard, f"a pod of job {token.job}", secret.strip(), token.job, token.account)
    if isinstance(token, PodToken) or route.scope == "pod":
        raise Rejection(
            403,
            "Authorization: use a pod's token under /v1/agent/, and any other token elsewhere",
        )
    if not includes(token.scope, route.scope):
        raise Rejection(
            403, f"Authorization: this token's scope is {token.scope}; use one with {route.scope}"
        )
    return Call(guard, f"token {token.id} ({token.name})", secret.strip(), token=token)


def _arguments(route: Route, in_path: dict[str, str], event: dict[str, Any]) -> dict[str, Any]:
    # The page's script reads its query, to which a mail program may have added anything.
    query = {} if route.path == "/" else event.get("queryStringParameters") or {}
    takes = route.parameters.keys() - in_path.keys() - {"body"}
    if unknown := sorted(query.keys() - takes):
        known = ", ".join(sorted(takes)) or "none"
        raise BadInput(f"{unknown[0][:60]}: is not a parameter of this route, which takes {known}")
    given, arguments = query | in_path, {}
    for name, adapter in route.parameters.items():
        try:
            if name == "body":
                arguments[name] = adapter.validate_json(_body(event))
            elif name in given:
                arguments[name] = adapter.validate_python(given[name])
            elif route.is_required(name):
                raise BadInput(f"{name}: is required; add it to the query")
        except ValidationError as error:
            whole = name != "body" or not error.errors()[0]["loc"]
            raise BadInput(f"{name}: {explain(error)}" if whole else explain(error)) from None
    return arguments


def _body(event: dict[str, Any]) -> bytes:
    text = event.get("body") or ""
    body = base64.b64decode(text) if event.get("isBase64Encoded") else text.encode(errors="replace")
    if len(body) > MOST_BODY_BYTES:
        raise Rejection(413, f"body: is over {MOST_BODY_BYTES} bytes; send less")
    return body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"


def _html(page: Html, asked: dict[str, str]) -> dict[str, Any]:
    policy = f"{page.security_policy}; frame-ancestors 'none'"  # Only a header can set that.
    headers = {"content-type": "text/html; charset=utf-8", "content-security-policy": policy}
    if "gzip" not in asked.get("accept-encoding", ""):
        return _respond(200, page.text, headers)
    # An HTTP API compresses nothing itself, and a list of rows shrinks to a twentieth.
    body = base64.b64encode(gzip.compress(page.text.encode(), 5)).decode()
    return _respond(200, body, headers | {"content-encoding": "gzip"}) | {"isBase64Encoded": True}


def _problem(status: int, detail: str, headers: dict[str, str] | None = None) -> dict[str, Any]:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return _respond(status, problem.model_dump_json(), {"content-type": PROBLEM, **(headers or {})})


def _respond(status: int, body: str, headers: dict[str, str]) -> dict[str, Any]:
    usual = {
        "content-type": "application/json",
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }
    return {"statusCode": status, "headers": usual | headers, "body": body}
