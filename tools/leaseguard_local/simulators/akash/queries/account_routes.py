"""Queries about an address: its balances, its account and its grants."""

from collections.abc import Callable

from leaseguard_local.simulators.akash.errors import (
    INTERNAL,
    INVALID_ARGUMENT,
    NOT_FOUND,
    UNKNOWN,
    QueryFailed,
)
from leaseguard_local.simulators.akash.queries import shapes
from leaseguard_local.simulators.akash.queries.parameters import address
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.akash.state import Grant, State
from leaseguard_local.simulators.akash.transactions.wire import CLOSE, DEPOSIT, PUBLIC_KEY
from leaseguard_local.simulators.server import Request


def _balances(state: State, _: Request, holder: str) -> Json:
    address(holder)
    coins = [
        shapes.coin(denom, amount)
        for owner, denom in state.wallets.sorted_keys
        if owner == holder and (amount := state.balance(owner, denom))
    ]
    return _single_page("balances", coins)


def _balance(state: State, request: Request, holder: str) -> Json:
    denom = request.query.get("denom")
    if not denom:
        raise QueryFailed(INVALID_ARGUMENT, "invalid denom: ")
    return {"balance": shapes.coin(denom, state.balance(address(holder), denom))}


def _account_info(state: State, _: Request, holder: str) -> Json:
    account = state.accounts.get(address(holder))
    if account is None:
        raise QueryFailed(NOT_FOUND, f"account {holder} not found")
    key = account.public_key
    return {
        "info": {
            "address": holder,
            "pub_key": {"@type": PUBLIC_KEY, "key": shapes.b64(key)} if key else None,
            "account_number": str(account.number),
            "sequence": str(account.sequence),
        }
    }


def _account(state: State, request: Request, holder: str) -> Json:
    fields = _account_info(state, request, holder)["info"]
    return {"account": {"@type": "/cosmos.auth.v1beta1.BaseAccount", **fields}}


def _grants(state: State, request: Request) -> Json:
    granter, grantee = (address(request.query.get(role)) for role in ("granter", "grantee"))
    grants = {
        type_url: {"authorization": _authorization(grant), "expiration": _expiration(grant)}
        for type_url, kind in ((CLOSE, "close"), (DEPOSIT, "deposit"))
        if (grant := state.grant(granter, grantee, kind))
    }
    wanted = request.query.get("msg_type_url")
    if not wanted:
        return _single_page("grants", list(grants.values()))
    if wanted not in grants:  # The chain answers with an error here, not with an empty list.
        raise QueryFailed(
            UNKNOWN,
            "codespace authz code 2: authorization not found: "
            f"authorization not found for {wanted} type",
        )
    return {"grants": [grants[wanted]], "pagination": None}


def _authorization(grant: Grant) -> Json:
    if grant.limit is None:
        return {"@type": "/cosmos.authz.v1beta1.GenericAuthorization", "msg": CLOSE}
    return {
        "@type": "/akash.escrow.v1.DepositAuthorization",
        "spend_limit": shapes.coin("uakt", 0),
        "scopes": ["deployment"],
        "spend_limits": [shapes.coin("uact", grant.limit)] if grant.limit else [],
    }


def _allowance(state: State, _: Request, granter: str, grantee: str) -> Json:
    grant = state.grant(address(granter), address(grantee), "fees")
    if grant is None:
        raise QueryFailed(INTERNAL, "fee-grant not found: not found")
    limit = [] if grant.limit is None else [shapes.coin("uakt", grant.limit)]
    allowance: Json = {
        "@type": "/cosmos.feegrant.v1beta1.BasicAllowance",
        "spend_limit": limit,
        "expiration": _expiration(grant),
    }
    if grant.is_periodic:
        allowance = {
            "@type": "/cosmos.feegrant.v1beta1.PeriodicAllowance",
            "basic": {"spend_limit": [], "expiration": _expiration(grant)},
            "period": "86400s",
            "period_spend_limit": limit,
            "period_can_spend": limit,
            "period_reset": shapes.timestamp(state.time + 86400),
        }
    return {"allowance": {"granter": granter, "grantee": grantee, "allowance": allowance}}


def _expiration(grant: Grant) -> str | None:
    return None if grant.expires is None else shapes.timestamp(grant.expires)


def _single_page(name: str, entries: list[Json]) -> Json:
    return {name: entries, "pagination": {"next_key": None, "total": str(len(entries))}}


ROUTES: dict[str, Callable[..., Json]] = {
    "GET /cosmos/bank/v1beta1/balances/([^/]+)": _balances,
    "GET /cosmos/bank/v1beta1/balances/([^/]+)/by_denom": _balance,
    "GET /cosmos/auth/v1beta1/accounts/([^/]+)": _account,
    "GET /cosmos/auth/v1beta1/account_info/([^/]+)": _account_info,
    "GET /cosmos/authz/v1beta1/grants": _grants,
    "GET /cosmos/feegrant/v1beta1/allowance/([^/]+)/([^/]+)": _allowance,
}
