"""The API's routes."""

import base64
import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from leaseguard_local.simulators.server import Request, Response
from leaseguard_local.simulators.vast import views
from leaseguard_local.simulators.vast.access import Key, Refusal, refusal
from leaseguard_local.simulators.vast.contracts import DAY, Instance, Volume

C = TypeVar("C", bound=Instance | Volume)

PAGE, CHARGES_A_PAGE, OFFERS_A_SEARCH = 25, 500, 64
_STORED_COLUMNS = ("id", "label", "actual_status")
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, listed: value in listed,
    "notin": lambda value, listed: value not in listed,
}
_DONE = {"success": True}


class Call(NamedTuple):
    key: Key
    id: int | None
    query: Mapping[str, str]
    body: dict[str, Any]

    def instance(self, instance_id: int | None = None) -> Instance | None:
        found = self.key.account.instances.get(instance_id or self.id or 0)
        is_reached = found and self.key.instance in (None, found.id)
        return found if found and is_reached and found.phases.now != "gone" else None

    def named(self, field: str) -> list[Instance]:
        """Returns the instance in the path, or else those of the body that exist."""
        if self.id is None:
            return list(filter(None, map(self.instance, self.body.get(field, ()))))
        if (instance := self.instance()) is None:
            raise refusal(404, "no_such_instance", f"Instance {self.id} not found")
        return [instance]


def list_instances(call: Call) -> Any:
    account, filters = call.key.account, json.loads(call.query.get("select_filters", "{}"))
    if computed := filters.keys() - set(_STORED_COLUMNS):
        why = f"Error in query parameters: {min(computed)} is not a valid search key"
        raise Refusal(400, {"error": "invalid_request", "msg": why})
    limit, instances = int(call.query.get("limit", PAGE)), account.open_instances()
    if filters:
        instances = [i for i in instances if _passes(views.instance_view(i, account), filters)]
    page, token = _page(instances, call, min(limit, PAGE) if limit > 0 else 5)
    rows = [views.instance_view(each, account) for each in page]
    if columns := json.loads(call.query.get("select_cols", "null")):
        rows = [
            row if "*" in columns else {name: row.get(name) for name in columns} for row in rows
        ]
    counts = {"instances_found": len(rows), "total_instances": len(instances), "label_counts": {}}
    return _DONE | counts | {"instances": rows, "next_token": token}


def show_instance(call: Call) -> Any:
    instance = call.instance()
    return {"instances": instance and views.instance_view(instance, call.key.account)}


def manage_instances(call: Call) -> Any:
    account, state, is_done = call.key.account, call.body.get("state"), True
    if state not in ("running", "stopped") and "label" not in call.body:
        raise refusal(400, "invalid_args", "Invalid state")
    for instance in call.named("ids"):
        instance.label = call.body.get("label", instance.label)
        if state == "stopped":
            account.stop(instance, call.key.name)
        elif state == "running":
            is_done = account.start(instance) and is_done
    why = "Required resources are currently unavailable, state change queued."
    return _DONE if is_done else {"success": False, "error": "resources_unavailable", "msg": why}


def destroy_instances(call: Call) -> Any:
    for instance in call.named("instance_ids"):
        call.key.account.destroy(instance, call.key.name)
    return _DONE


def search_offers(call: Call) -> Any:
    account, body = call.key.account, dict(call.body)
    day, quota = int(account.now // DAY), account.settings.search_rows_a_day
    if account.rows_found[day] >= quota:
        wait = int(DAY - account.now % DAY) + 1
        said = {"error": "search_quota_exceeded", "retry_after": wait, "limit": quota}
        raise Refusal(429, said | {"remaining": 0}, {"Retry-After": str(wait)})
    is_bid, disk = body.pop("type", None) == "bid", Decimal(str(body.pop("allocated_storage", 8)))
    order, limit = body.pop("order", []), min(body.pop("limit", OFFERS_A_SEARCH), OFFERS_A_SEARCH)
    rows = [views.offer_view(each, is_bid, disk, account.now) for each in account.offers.values()]
    rows = [row for row in rows if _passes(row, body)]
    for column, direction in reversed(order):
        rows.sort(key=lambda row: row.get(column, 0), reverse=direction == "desc")
    account.rows_found[day] += len(rows[:limit])
    return {"offers": rows[:limit]}


def create_instance(call: Call) -> Any:
    account, body = call.key.account, call.body
    if (offer := account.offers.get(call.id or 0)) is None:
        raise refusal(404, "invalid_args", f"error 404/3603: no_such_ask {call.id}")
    if "image" not in body:
        raise refusal(400, "invalid_args", "image is required")
    if account.credit <= 0:
        raise refusal(400, "insufficient_credit", "Your account lacks credit")
    bid = None if body.get("price") is None else Decimal(str(body["price"]))
    is_available = offer.is_free and (bid is None or bid >= offer.min_bid)
    if not is_available and body.get("cancel_unavail", bid is None):
        raise refusal(410, "no_such_ask", f"Instance type {call.id} is no longer available")

    env = body.get("env")
    instance = Instance(
        id=next(account.ids),
        offer=replace(offer),
        start_date=account.now,
        disk_space=Decimal(str(body.get("disk", 10))),
        bid=bid,
        label=body.get("label"),
        env=env if isinstance(env, dict) else {},  # A string is ignored, with no error.
        runtype=body.get("runtype", "ssh"),
        volume=(body.get("volume_info") or {}).get("volume_id"),
    )
    account.add(instance, "loading" if is_available else "stopped")
    tells, account.settings.create_fails_and_rents = account.settings.create_fails_and_rents, None
    said = {"new_contract": instance.id, "instance_api_key": instance.own_key}
    return {"success": is_available and tells is None} | ({} if tells is False else said)


def show_user(call: Call) -> Any:
    account = call.key.account
    money = {"credit": max(float(account.credit), 0), "balance": min(float(account.credit), 0)}
    return {"id": account.user_id, "email": "owner@example.com", "api_key": call.key.name} | money


def list_charges(call: Call) -> Any:
    account, filters = call.key.account, json.loads(call.query.get("select_filters", "{}"))
    if not {"gte", "lte"} <= filters.get("day", {}).keys():
        raise refusal(400, "invalid_args", "select_filters must have a range of days")
    # The filter takes whole days, by the time at which each begins.
    start, last = -(-filters["day"]["gte"] // DAY) * DAY, filters["day"]["lte"] // DAY * DAY
    end = min(last + DAY, account.now - account.settings.charges_lag)
    contracts: list[Instance | Volume] = [*account.instances.values(), *account.volumes.values()]
    rows = {each.id: views.charge_view(each, start, max(end, start)) for each in contracts}
    kinds = {"type": filters["type"]} if "type" in filters else {}
    found = [each for each in contracts if (row := rows[each.id]) and _passes(row, kinds)]
    page, token = _page(found, call, min(int(call.query.get("limit", 100)), CHARGES_A_PAGE))
    results = [rows[each.id] for each in page]
    return _DONE | {
        "count": len(page),
        "total": len(found),
        "next_token": token,
        "results": results,
    }


def list_volumes(call: Call) -> Any:
    account = call.key.account
    return {"volumes": [views.volume_view(each, account) for each in account.open_volumes()]}


def delete_volume(call: Call) -> Any:
    account, wanted = call.key.account, int(call.query.get("id") or call.body.get("id", 0))
    if (volume := next((v for v in account.open_volumes() if v.id == wanted), None)) is None:
        raise refusal(404, "no_such_volume", "Volume not found")
    if any(each.volume == wanted for each in account.open_instances()):
        raise refusal(400, "invalid_args", "The volume is in use by an instance")
    account.delete_volume(volume)
    return _DONE


def list_in_v0(_call: Call) -> Any:
    raise refusal(410, "deprecated_endpoint", "Use /api/v1/instances/")


class Route(NamedTuple):
    answer: Callable[[Call], Any]
    scope: str
    gap: float = 0
    too_soon: str = "detail"  # This is the kind of body that its 429 has.


ROUTES = {
    "GET /api/v1/instances/": Route(list_instances, "instance_read", 1),
    "GET /api/v0/instances/": Route(list_in_v0, "instance_read"),
    "GET /api/v0/instances/{id}/": Route(show_instance, "instance_read"),
    "PUT /api/v0/instances/": Route(manage_instances, "instance_write", 1, "text"),
    "PUT /api/v0/instances/{id}/": Route(manage_instances, "instance_write", 1),
    "DELETE /api/v0/instances/": Route(destroy_instances, "instance_write", 3, "text"),
    "DELETE /api/v0/instances/{id}/": Route(destroy_instances, "instance_write", 3, "error"),
    "POST /api/v0/bundles/": Route(search_offers, "misc"),
    "PUT /api/v0/asks/{id}/": Route(create_instance, "instance_write", 4.5),
    "GET /api/v0/users/current/": Route(show_user, "user_read"),
    "GET /api/v0/charges/": Route(list_charges, "billing_read", 1),
    "GET /api/v0/volumes/": Route(list_volumes, "instance_read", 5.5),
    "DELETE /api/v0/volumes/": Route(delete_volume, "instance_write", 5.5),
}


def route(request: Request, find_key: Callable[[str], Key | None]) -> Response:
    number = re.search(r"/([0-9]+)/?$", request.path)
    name = re.sub(r"/[0-9]+(/?)$", r"/{id}\1", str(request))
    if f"{name}/" in ROUTES:  # Nothing is done, whatever the method.
        query = f"?{urlencode(request.query)}" * bool(request.query)
        return Response(308, None, {"Location": f"{request.path}/{query}"})
    try:
        if (found := ROUTES.get(name)) is None:
            raise Refusal(404, {"detail": "Not Found"})
        key = _key_of(request, find_key)
        if found.scope not in key.scopes or (key.instance and not number):
            raise Refusal(401, {"detail": f"This key lacks the permission {found.scope}"})
        key.keep_gap(name, found.gap, found.too_soon)
        call = Call(
            key, int(number[1]) if number else None, request.query, json.loads(request.body or "{}")
        )
        return Response(200, found.answer(call))
    except Refusal as refused:
        return refused.response


def _key_of(request: Request, find_key: Callable[[str], Key | None]) -> Key:
    if "authorization" not in request.headers:
        raise Refusal(401, {"detail": "Authorization header is missing"})
    if (key := find_key(request.headers["authorization"].removeprefix("Bearer "))) is None:
        raise refusal(404, "auth_error", "Invalid user key")
    return key


def _page(contracts: Sequence[C], call: Call, limit: int) -> tuple[list[C], str | None]:
    """The cursor is the last id, so a contract that comes or goes moves no other."""
    try:
        after = int(base64.b64decode(call.query.get("after_token", "MA==")))
    except ValueError:
        raise Refusal(400, {"error": "invalid_token", "msg": "Invalid token"}) from None
    rest = sorted((each for each in contracts if each.id > after), key=lambda each: each.id)
    token = base64.b64encode(b"%d" % rest[limit - 1].id).decode() if rest[limit:] else None
    return rest[:limit], token


def _passes(row: Mapping[str, Any], filters: Mapping[str, Any]) -> bool:
    """A filter on a column that the row lacks is ignored."""
    tests = ((row[name], tests) for name, tests in filters.items() if name in row)
    return all(_TESTS[how](value, bound) for value, each in tests for how, bound in each.items())
