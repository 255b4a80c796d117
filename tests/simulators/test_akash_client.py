"""The client that the other Akash simulator tests use, checked against the signed vectors."""

import base64
import hashlib
import json
from contextlib import contextmanager
from pathlib import Path

import httpx
import time_machine
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from leaseguard_local.simulators.akash import OWNER, AkashSimulator

START = 1_798_675_200
HEIGHT = 28_400_000
ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
VECTOR_FILE = json.loads((Path(__file__).parents[1] / "vectors" / "tx-vectors.json").read_text())
KEYS = VECTOR_FILE["keys"]
VECTORS = {vector["name"]: vector for vector in VECTOR_FILE["vectors"]}
GUARD = KEYS["guard"]["address"]
BALANCE, GRANT = 1, 2

DEPLOYMENTS = "/akash/deployment/v1beta4/deployments"
LEASES = "/akash/market/v1beta5/leases/list"
BLOCKS = "/cosmos/base/tendermint/v1beta1/blocks"
STATUS = "/cosmos/base/node/v1beta1/status"
TXS = "/cosmos/tx/v1beta1/txs"


class Client(httpx.Client):
    def __init__(self, simulator, **options):
        super().__init__(base_url=simulator.url, trust_env=False, verify=False, **options)

    def read(self, path, params=None, **options):
        return self.get(path, params=params, **options).raise_for_status().json()

    def info(self, dseq, **options):
        return self.read(f"{DEPLOYMENTS}/info", {"id.owner": OWNER, "id.dseq": dseq}, **options)

    def escrow(self, dseq, **options):
        return self.info(dseq, **options)["escrow_account"]["state"]

    def leases(self, dseq):
        return self.read(LEASES, {"filters.owner": OWNER, "filters.dseq": dseq})["leases"]

    def broadcast(self, tx):
        answer = self.post(TXS, json={"tx_bytes": tx, "mode": "BROADCAST_MODE_SYNC"})
        return answer.raise_for_status().json()["tx_response"]

    def simulate(self, tx):
        return self.post("/cosmos/tx/v1beta1/simulate", json={"tx_bytes": tx})


@contextmanager
def running_chain():
    with (
        time_machine.travel(START, tick=False) as clock,
        AkashSimulator() as chain,
        Client(chain) as http,
    ):
        yield chain, http, clock


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if not value:
        return b""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def fields(*values):
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def close(dseq):
    return fields("/akash.deployment.v1beta4.MsgCloseDeployment", fields(fields(OWNER, int(dseq))))


def deposit(dseq, amount, *, signer=GUARD, sources=(GRANT,), denom="uact", sources_field=5):
    money = fields(fields(denom, str(amount))) + b"".join(field(sources_field, s) for s in sources)
    message = fields(signer, fields(1, f"{OWNER}/{dseq}"), money)
    return fields("/akash.escrow.v1.MsgAccountDeposit", message)


def wrapped(*messages):
    message = fields(GUARD) + b"".join(field(2, each) for each in messages)
    return fields("/cosmos.authz.v1beta1.MsgExec", message)


def sign(
    *messages,
    key="guard",
    account=123456,
    sequence=7,
    chain_id="akashnet-2",
    gas=400_000,
    fee=10_000,
    granter="",
    memo="",
    timeout=0,
    alter=lambda r, s: r.to_bytes(32) + s.to_bytes(32),
):
    scalar = hashlib.sha256(KEYS[key]["scalar_is_sha256_of"].encode()).digest()
    private = ec.derive_private_key(int.from_bytes(scalar), ec.SECP256K1())
    public = private.public_key().public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    body = b"".join(field(1, each) for each in messages) + fields(None, memo, timeout)
    signer = fields(
        fields("/cosmos.crypto.secp256k1.PubKey", fields(public)), fields(fields(1)), sequence
    )
    auth_info = fields(signer, fields(fee and fields("uakt", str(fee)), gas, None, granter))
    algorithm = ec.ECDSA(hashes.SHA256(), deterministic_signing=True)
    r, s = utils.decode_dss_signature(
        private.sign(fields(body, auth_info, chain_id, account), algorithm)
    )
    return base64.b64encode(fields(body, auth_info, alter(r, min(s, ORDER - s)))).decode()


def test_the_client_signs_as_the_official_sdk_does():
    batch = wrapped(close("1798675200000"), close("25880666"))
    signed = {
        "deposit_by_grantee_from_grant": sign(deposit("1798675200000", 5_000_000)),
        "exec_two_closes_memo_timeout_fee_granter": sign(
            batch, sequence=300, granter=OWNER, memo="deadline reached", timeout=30_200_000
        ),
    }
    assert signed == {name: VECTORS[name]["expected"]["tx_bytes_base64"] for name in signed}
