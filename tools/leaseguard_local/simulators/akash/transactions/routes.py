"""Simulating, broadcasting and looking up transactions.

Simulations and broadcasts work on the newest block, however far the node's reads lag.
"""

import base64
import json
from decimal import Decimal

from leaseguard_local.simulators.akash.chain import Chain
from leaseguard_local.simulators.akash.errors import (
    INVALID_ARGUMENT,
    UNKNOWN,
    QueryFailed,
    Rejected,
)
from leaseguard_local.simulators.akash.queries import shapes
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.akash.transactions import wire
from leaseguard_local.simulators.akash.transactions.gas import GasMeter
from leaseguard_local.simulators.akash.transactions.mempool import Landed
from leaseguard_local.simulators.server import Request


def simulate(chain: Chain, request: Request) -> Json:
    tx_bytes, _ = _read(request)
    meter = GasMeter(None)
    try:
        tx = chain.mempool.simulate(chain.state_at(chain.catch_up()), tx_bytes, meter)
    except Rejected as error:
        # Codespace and code are lost on this path; only the text tells what went wrong.
        raise QueryFailed(UNKNOWN, f"{error.log} with gas used: '{meter.used}'") from None
    responses = [{"@type": f"{message.type_url}Response"} for message in tx.messages]
    return {
        "gas_info": {"gas_wanted": str(2**64 - 1), "gas_used": str(meter.used)},
        "result": {"data": "", "log": "", "events": [], "msg_responses": responses},
    }


def broadcast(chain: Chain, request: Request, minimum_gas_price: Decimal) -> Json:
    tx_bytes, mode = _read(request)
    if mode not in ("BROADCAST_MODE_SYNC", 2):
        raise QueryFailed(UNKNOWN, f"unsupported return type {mode}; supported types: sync")
    response = _tx_response(wire.hash_of(tx_bytes))
    try:
        latest = chain.state_at(chain.catch_up())
        chain.mempool.submit(latest, tx_bytes, chain.id, minimum_gas_price)
    except Rejected as error:
        response |= {"codespace": error.codespace, "code": error.code, "raw_log": error.log}
    return {"tx_response": response}


def describe(chain: Chain, landed: Landed) -> Json:
    tx = landed.tx.as_json()
    outcome = {
        "height": str(landed.height),
        "codespace": landed.codespace,
        "code": landed.code,
        "raw_log": landed.log,
        "gas_wanted": str(landed.tx.auth_info.fee.gas_limit),
        "gas_used": str(landed.gas_used),
        "tx": {"@type": "/cosmos.tx.v1beta1.Tx", **tx},
        "timestamp": shapes.timestamp(int(chain.clock.time_of(landed.height))),
    }
    return {"tx": tx, "tx_response": _tx_response(landed.hash) | outcome}


def _read(request: Request) -> tuple[bytes, object]:
    try:
        body = json.loads(request.body)
        tx_bytes = base64.b64decode(body["tx_bytes"], validate=True)
    except (ValueError, TypeError, KeyError):
        tx_bytes = b""
    if not tx_bytes:
        raise QueryFailed(INVALID_ARGUMENT, "invalid empty tx")
    return tx_bytes, body.get("mode")


def _tx_response(tx_hash: str) -> Json:
    return {
        "height": "0",
        "txhash": tx_hash,
        "codespace": "",
        "code": 0,
        "data": "",
        "raw_log": "",
        "logs": [],
        "info": "",
        "gas_wanted": "0",
        "gas_used": "0",
        "tx": None,
        "timestamp": "",
        "events": [],
    }
