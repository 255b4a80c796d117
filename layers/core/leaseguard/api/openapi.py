"""The OpenAPI document, from the route table. `python -m leaseguard.api.openapi` prints it."""

import inspect
import json
from collections.abc import Sequence
from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal, get_args, get_type_hints

from pydantic import TypeAdapter
from pydantic.json_schema import CoreModeRef, CoreRef, DefsRef, GenerateJsonSchema, JsonSchemaMode

from leaseguard.api.router import MOST_BODY_BYTES, PROBLEM, Created, Html, Route
from leaseguard.api.routes import ROUTES
from leaseguard.model.documents import Document, Problem, PublicEvent
from leaseguard.services.hooks import HookAnswer

Json = dict[str, Any]


class EventDelivery(Document):
    """One event, as the webhook gets it."""

    type: str
    version: Literal[1]
    timestamp: datetime
    data: PublicEvent


class HookOrder(Document):
    """`hold` and `deadline` come with a snapshot; `snapshot` and `reference` with a restore."""

    job: str
    account: str
    rentals: list[str]
    attempt: str
    hold: bool | None = None
    deadline: datetime | None = None
    snapshot: str | None = None
    reference: str | None = None


class HookCall(Document):
    """What a hook is asked."""

    type: Literal[
        "snapshot.start", "snapshot.poll", "snapshot.release", "restore.start", "restore.poll"
    ]
    version: Literal[1]
    timestamp: datetime
    data: HookOrder


_FAILURES = {
    401: "The token is missing, wrong, expired or revoked.",
    403: "The token's scope is too narrow.",
    404: "The request names something that does not exist.",
    409: "The request is not possible in the present state, and `detail` says why.",
    413: f"The body is over {MOST_BODY_BYTES} bytes.",
    422: "A parameter or the body is wrong, and `detail` gives the field and the fix.",
    500: "The guard failed. Try again.",
    502: "A provider gave no usable answer. Try again.",
    503: "Too many writers met on one record. Try again.",
}
_SIGNATURE = {
    "webhook-id": "The same on each try of one event.",
    "webhook-timestamp": "Seconds since 1970.",
    "webhook-signature": "`v1,` and an HMAC-SHA256 in base64, as Standard Webhooks defines it.",
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Requires every field of an answer, since an unknown value is sent as null."""
        return self.mode == "serialization" or super().field_is_required(field, total)

    def get_defs_ref(self, core_mode_ref: CoreModeRef) -> DefsRef:
        """Renames the agent's `Report`, since the month's report has the same name."""
        ref, mode = core_mode_ref
        return super().get_defs_ref((CoreRef(ref.replace("agent.Report", "AgentReport")), mode))


class _Schemas:
    """Schemas that are given out empty and filled in at the end, so that they share models."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Json, JsonSchemaMode, TypeAdapter[Any]]] = []

    def of(self, hint: Any, mode: JsonSchemaMode, **more: Any) -> Json:
        self._wanted.append((more, mode, TypeAdapter(hint)))
        return more

    def fill_in(self) -> Json:
        made, shared = TypeAdapter.json_schemas(
            [(number, mode, adapter) for number, (_, mode, adapter) in enumerate(self._wanted)],
            ref_template="#/components/schemas/{model}",
            schema_generator=_Generator,
        )
        for number, (schema, mode, _) in enumerate(self._wanted):
            schema.update(made[number, mode])
        return dict(shared["$defs"])


def document(routes: Sequence[Route] = ROUTES) -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    webhooks = _webhooks(schemas)
    problem = {PROBLEM: {"schema": schemas.of(Problem, "serialization")}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "leaseguard",
            "version": "1",
            "description": "Paths are relative to the stack's `ApiUrl`. Dollars are decimal "
            "strings, what is unknown is null, and errors are RFC 9457 problems.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "paths": paths,
        "webhooks": webhooks,
        "components": {
            "securitySchemes": {
                "token": _bearer("Its scope is read, jobs or admin; each includes those before."),
                "pod": _bearer("From a job's `pod_env`. It reaches that job only."),
            },
            "responses": {
                str(status): {"description": meaning, "content": problem}
                for status, meaning in _FAILURES.items()
            },
            "schemas": schemas.fill_in(),
        },
    }


def _operation(route: Route, schemas: _Schemas) -> Json:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    hints = get_type_hints(route.handler, include_extras=True)
    bearer: Json = {"pod": []} if route.scope == "pod" else {"token": [route.scope]}
    operation: Json = {
        "operationId": route.handler.__name__,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        **({"description": description} if description else {}),
        "security": [] if route.scope == "public" else [bearer],
    }
    if names := [name for name in route.parameters if name != "body"]:
        operation["parameters"] = [_parameter(route, name, hints[name], schemas) for name in names]
    if body := hints.get("body"):
        operation["requestBody"] = {
            "required": any(field.is_required() for field in body.model_fields.values()),
            "content": _json(schemas.of(body, "validation")),
        }
    failures = {str(n): {"$ref": f"#/components/responses/{n}"} for n in _failures(route)}
    return operation | {"responses": _successes(route, hints["return"], schemas) | failures}


def _parameter(route: Route, name: str, hint: Any, schemas: _Schemas) -> Json:
    default = inspect.signature(route.handler).parameters[name].default
    if default is None:  # A query has no null, so a caller leaves the parameter out.
        (hint,) = (branch for branch in get_args(hint) if branch is not type(None))
    shown = {} if default is None or route.is_required(name) else {"default": default}
    return {
        "name": name,
        "in": "path" if name in route.pattern.groupindex else "query",
        "required": route.is_required(name),
        "schema": schemas.of(hint, "validation", **shown),
    }


def _successes(route: Route, returned: Any, schemas: _Schemas) -> Json:
    answer, *others = get_args(returned) or [returned]
    if answer is Html:
        content = {"text/html": {"schema": {"type": "string"}}}
    else:
        content = _json(schemas.of(answer, "serialization"))
    statuses = [route.status, *([201] if Created in others else [])]
    return {str(n): {"description": HTTPStatus(n).phrase, "content": content} for n in statuses}


def _failures(route: Route) -> list[int]:
    names_something = bool(route.pattern.groupindex) or {"job", "rental"} <= route.parameters.keys()
    writes = route.method != "GET"
    possible = {
        401: route.scope != "public",
        403: route.scope != "public",
        404: names_something or writes,
        409: names_something or writes,
        413: "body" in route.parameters,
        502: writes,
        503: writes,
    }
    return [status for status in _FAILURES if possible.get(status, True)]


def _webhooks(schemas: _Schemas) -> Json:
    headers = [
        {
            "name": n,
            "in": "header",
            "required": True,
            "description": d,
            "schema": {"type": "string"},
        }
        for n, d in _SIGNATURE.items()
    ]

    def call(summary: str, body: Json, answer: Json) -> Json:
        request = {"parameters": headers, "requestBody": {"required": True, "content": _json(body)}}
        return {"post": {"summary": summary, **request, "responses": {"2XX": answer}}}

    return {
        "event": call(
            "Each event, in order and at least once, to `alerts.webhook`.",
            schemas.of(EventDelivery, "serialization"),
            {"description": "Taken. After any other answer it is sent again, before the next."},
        ),
        "hook": call(
            "A step of a snapshot or a restore, to the hook that a job names.",
            schemas.of(HookCall, "validation"),
            {
                "description": "The state of that snapshot or restore.",
                "content": _json(schemas.of(HookAnswer, "validation")),
            },
        ),
    }


def _bearer(description: str) -> Json:
    return {"type": "http", "scheme": "bearer", "description": description}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


if __name__ == "__main__":
    print(json.dumps(document(), indent=2))
