"""The Akash adapter: against the simulator, answers recorded by others, and signing vectors."""

import base64
import hashlib
import json
from decimal import Decimal
from pathlib import Path

import pytest
import time_machine
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from leaseguard.model.errors import RemoteError
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.chain import escrow, protobuf, wire
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard_local.simulators.akash import OWNER, AkashSimulator
from leaseguard_local.simulators.server import Fault, Response
from tests.upstream import upstream

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "tx-vectors.json").read_text())


@pytest.fixture
def clock():
    with time_machine.travel(1_800_000_000, tick=False) as traveller:
        yield traveller


@pytest.fixture
def chain(clock):
    with AkashSimulator() as chain:
        yield chain


def reader(*nodes, **settings):
    endpoints = [node.url for node in nodes]
    return Akash(AkashAccount(provider="akash", owner=OWNER, endpoints=endpoints, **settings))


def test_every_page_is_read_at_one_height_while_the_chain_moves_on(chain, clock):
    dseqs = [chain.deploy(age_blocks=100) for _ in range(23)]
    chain.max_page, height = 5, chain.height

    def move_on():
        clock.shift(12)
        chain.withdraw(dseqs[-1])
        chain.owner_close(dseqs[-2])

    chain.faults.append(Fault("leases/list", before=move_on, skip=1, times=1))
    view = reader(chain).look()
    assert (view.tick, sorted(view.rentals)) == (height, dseqs)
    assert {rental.meter.remaining_at(view.tick).amount for rental in view.rentals.values()} == {
        4_900_000
    }


def test_a_failure_on_any_page_starts_over_on_the_next_node(chain):
    dseqs = [chain.deploy() for _ in range(7)]
    chain.max_page = 2
    chain.faults.append(Fault("deployments/list", Response(502, b"<html>"), skip=2))
    with pytest.raises(RemoteError, match="502"):
        reader(chain).look()
    with chain.node() as second:
        assert sorted(reader(chain, second).look().rentals) == dseqs


def test_a_stale_node_and_the_wrong_chain_are_unreadable(chain):
    with pytest.raises(RemoteError, match="serves chain akashnet-2, not sandbox-2"):
        reader(chain, chain_id="sandbox-2").look()
    chain.lag_blocks = 50
    with pytest.raises(RemoteError, match="5 minutes old"):
        reader(chain).look()


def test_a_node_that_ignores_the_pinned_height_or_pages_for_ever_is_unreadable(chain):
    page = {"leases": [], "pagination": {"next_key": "c2FtZQ=="}}
    for headers, words in (({"x-cosmos-block-height": "5"}, "height"), ({}, "reach its end")):
        chain.faults[:] = [Fault("leases/list", Response(200, page, headers))]
        with pytest.raises(RemoteError, match=words):
            reader(chain).look()


@pytest.mark.parametrize("trouble", ["none", "halt", "pruned"])
def test_block_time_is_measured(clock, trouble):
    with AkashSimulator(block_seconds=4.5) as chain:
        if trouble == "halt":
            chain.halt(7200, blocks_ago=50)
        if trouble == "pruned":
            chain.earliest_height = chain.height - 500
        assert reader(chain).look().clock.seconds_per_tick == Decimal("4.5")


def test_the_rate_is_the_sum_of_open_payments_not_of_live_leases(chain, clock):
    stale, replaced = chain.deploy(price=100), chain.deploy(price=100, age_blocks=5)
    chain.add_lease(stale, 30)
    chain.owner_close_lease(stale, gseq=1)  # The lease closes in the block of its last settlement.
    chain.owner_close_lease(replaced)
    clock.shift(60)
    chain.add_lease(replaced, 7)
    rentals = reader(chain).look().rentals
    assert (rentals[stale].meter.rate, rentals[replaced].meter.rate) == (130, 7)


def test_large_sums_and_large_dseqs_keep_every_digit(chain):
    funds = Decimal("123456789012345.123456789012345678")
    dseq = chain.deploy(str(2**63 + 5), deposit=funds)
    assert reader(chain).look().rentals[dseq].meter.funded == funds


def test_only_the_chains_own_words_mean_that_a_deployment_does_not_exist(chain):
    wanted = [RentalRecord(account="a", id="77", known_since=utcnow())]
    assert reader(chain).find(wanted).absent == {"77"}
    chain.faults.append(
        Fault("deployments/info", Response(404, {"code": 5, "message": "Not Found"}))
    )
    with pytest.raises(RemoteError):
        reader(chain).find(wanted)


def recorded(deployment, leases=()):
    parsed = [wire.LeaseEntry.model_validate(lease).flat() for lease in leases]
    return escrow.to_rental(wire.Deployment.model_validate(deployment), parsed)


def test_recorded_closes():
    sample = upstream("akash/samples/provider-closed-escrow-still-open.json")
    idle = recorded(sample["deployment"], sample["leases"]["leases"])
    assert (idle.state, idle.meter.rate, idle.meter.spent) == (
        "idle",
        0,
        33 * (28548235 - 28428360),
    )
    assert (idle.meter.remaining_at(Decimal(10**9)).usd, "unstable" in idle.reason) == (
        Decimal("1.044125"),
        True,
    )

    sample = upstream("akash/samples/owner-closed.json")
    closed = recorded(sample["deployment"], sample["leases"]["leases"])
    assert (closed.state, closed.reason) == ("ended", "its owner closed it")

    dry = recorded(upstream("akash/samples/overdrawn-testnet.json"))
    assert (dry.state, "funds -6344 uakt" in dry.reason) == ("ended", True)


def test_a_recorded_deployment_that_was_never_leased_and_a_recorded_live_lease():
    (deployment,) = upstream("akash/samples/v1beta4-deployments-list-never-leased.json")[
        "deployments"
    ]
    waiting = recorded(deployment)
    assert (waiting.state, waiting.meter.denom, waiting.meter.rate) == ("waiting", "uact", 0)
    assert waiting.meter.funded == Decimal("292317.57")
    live = recorded(deployment, [upstream("akash/samples/v1beta5-lease-info-active.json")])
    assert (live.state, live.meter.rate) == ("billing", Decimal("4.826603"))


def test_a_retired_shape_is_an_error_and_not_an_empty_rental():
    with pytest.raises(ValueError, match="Field required"):
        recorded(upstream("akash/samples/legacy-v1beta3-deployment.json"))


def test_a_block_that_the_node_cannot_yet_answer_for_is_read_one_lower(chain):
    error = upstream("akash/samples/chain-errors.json")["pinned_height_ahead_of_node"]
    chain.faults.append(Fault("/list", Response(error["status"], error["body"]), times=1))
    assert reader(chain).look().tick == chain.height - 1


def message(described):
    kind = described["@type"].rpartition(".")[2]
    if kind == "MsgExec":
        return protobuf.under_grant(described["grantee"], *map(message, described["msgs"]))
    if kind == "MsgCloseDeployment":
        return protobuf.close(described["id"]["owner"], described["id"]["dseq"])
    owner, dseq = described["id"]["xid"].split("/")
    codes = {"balance": protobuf.FROM_BALANCE, "grant": protobuf.FROM_GRANT}
    deposit = described["deposit"]
    sources = [codes[source] for source in deposit["sources"]]
    return protobuf.deposit(
        described["signer"], owner, dseq, int(deposit["amount"]["amount"]), sources
    )


@pytest.mark.parametrize("vector", VECTORS["vectors"], ids=lambda vector: vector["name"])
def test_transactions_match_the_vectors_byte_for_byte(vector):
    given, expected = vector["input"], vector["expected"]
    key = VECTORS["keys"][given["signer"]]
    scalar = int.from_bytes(hashlib.sha256(key["scalar_is_sha256_of"].encode()).digest())
    algorithm = ec.ECDSA(utils.Prehashed(hashes.SHA256()), deterministic_signing=True)
    private = ec.derive_private_key(scalar, ec.SECP256K1())
    if vector["name"].startswith(("create_lease", "grant_")):  # The guard never writes these.
        messages = [
            protobuf.Message(m["type_url"], bytes.fromhex(m["value_hex"]))
            for m in expected["messages"]
        ]
    else:
        messages = [message(each) for each in given["messages"]]
    same = (
        "chain_id",
        "account_number",
        "sequence",
        "timeout_height",
        "gas_limit",
        "fee_granter",
        "memo",
    )
    envelope = protobuf.Envelope(
        public_key=bytes.fromhex(key["pubkey_compressed_hex"]),
        fee_uakt=int(given["fee"][0]["amount"]),
        **{field: given[field] for field in same},
    )
    signed = envelope.seal(
        messages, lambda digest: utils.decode_dss_signature(private.sign(digest, algorithm))
    )
    assert base64.b64encode(signed).decode() == expected["tx_bytes_base64"]
    assert protobuf.hash_of(signed) == expected["txhash"]
    assert protobuf.address_of(envelope.public_key) == key["address"]
