import base64

import pytest

from leaseguard_local.simulators.akash import OWNER
from tests.simulators.test_akash_client import (
    BALANCE,
    GRANT,
    GUARD,
    HEIGHT,
    ORDER,
    TXS,
    VECTORS,
    close,
    deposit,
    running_chain,
    sign,
    wrapped,
)

DSEQ, OTHER = "1798675200000", "25880666"
CLOSE = wrapped(close(DSEQ))
UNSUPPORTED = {"create_lease", "grant_close_and_deposit"}


@pytest.fixture
def world():
    with running_chain() as (chain, http, clock):
        chain.deploy(DSEQ, age_blocks=10)
        chain.deploy(OTHER, age_blocks=10)
        chain.set_account(GUARD, number=123456, sequence=7)
        chain.set_wallet(100_000_000)
        for holder in (OWNER, GUARD):
            chain.set_wallet(50_000, "uakt", owner=holder)
        chain.grant_close(GUARD)
        chain.grant_deposit(GUARD, 10_000_000)
        chain.grant_fees(GUARD)
        yield chain, http, clock


def land(world, tx):
    _, http, clock = world
    queued = http.broadcast(tx)
    assert (queued["code"], queued["raw_log"]) == (0, "")
    clock.shift(6)
    return http.read(f"{TXS}/{queued['txhash']}")["tx_response"]


def outcome(response):
    return response["codespace"], response["code"]


def sequence(http):
    return http.read(f"/cosmos/auth/v1beta1/accounts/{GUARD}")["account"]["sequence"]


def deposit_limits(http):
    grants = http.read("/cosmos/authz/v1beta1/grants", {"granter": OWNER, "grantee": GUARD})
    return [each["authorization"]["spend_limits"] for each in grants["grants"][1:]]


def prepare(chain, name):
    given = VECTORS[name]["input"]
    signer = GUARD if given["signer"] == "guard" else OWNER
    chain.set_account(signer, number=given["account_number"], sequence=given["sequence"])
    return VECTORS[name]["expected"]


@pytest.mark.parametrize("name", sorted(VECTORS.keys() - UNSUPPORTED))
def test_signed_vectors_land(world, name):
    expected = prepare(world[0], name)
    result = land(world, expected["tx_bytes_base64"])
    assert (result["code"], result["txhash"]) == (0, expected["txhash"])
    assert result["tx"]["body"]["messages"] == VECTORS[name]["input"]["messages"]


@pytest.mark.parametrize("name", sorted(UNSUPPORTED))
def test_other_messages_do_not_parse(world, name):
    tx = prepare(world[0], name)["tx_bytes_base64"]
    assert outcome(world[1].broadcast(tx)) == ("sdk", 2)


def test_a_change_to_any_byte_of_a_vector_is_refused(world):
    chain, http, _ = world
    tx = base64.b64decode(prepare(chain, "exec_deposit")["tx_bytes_base64"])
    for index in range(len(tx)):
        tampered = tx[:index] + bytes([tx[index] ^ 1]) + tx[index + 1 :]
        assert http.broadcast(base64.b64encode(tampered).decode())["code"] != 0


@pytest.mark.parametrize(
    ("message", "options", "expected", "log"),
    [
        (CLOSE, {"chain_id": "sandbox-2"}, ("sdk", 4), "signature verification failed"),
        (CLOSE, {"account": 1}, ("sdk", 4), "account number (123456)"),
        (CLOSE, {"alter": lambda r, s: r.to_bytes(32) + (ORDER - s).to_bytes(32)}, ("sdk", 4), ""),
        (CLOSE, {"alter": lambda r, s: b""}, ("sdk", 15), "no signatures"),
        (CLOSE, {"key": "provider"}, ("sdk", 8), "does not match signer address"),
        (CLOSE, {"sequence": 8}, ("sdk", 32), "expected 7, got 8"),
        (CLOSE, {"fee": 9999}, ("sdk", 13), "required: 10000uakt"),
        (CLOSE, {"fee": 50_001}, ("sdk", 5), "spendable balance 50000uakt"),
        (CLOSE, {"gas": 1000}, ("sdk", 11), "out of gas"),
        (CLOSE, {"timeout": HEIGHT - 1}, ("sdk", 30), "timeout height"),
        (CLOSE, {"memo": "m" * 257}, ("sdk", 12), "memo too large"),
        (deposit(DSEQ, 0), {}, ("escrow", 16), "invalid deposit"),
        (deposit(DSEQ, 1, sources=(GRANT, GRANT)), {}, ("escrow", 16), "sources"),
        (deposit(DSEQ, 1, sources_field=2), {}, ("sdk", 2), "errUnknownField"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_refusals_at_broadcast_cost_nothing(world, message, options, expected, log):
    chain, http, clock = world
    response = http.broadcast(sign(message, **options))
    assert outcome(response) == expected
    assert log in response["raw_log"]
    clock.shift(6)
    assert (chain.transactions, chain.wallet("uakt", owner=GUARD)) == ([], 50_000)


def test_a_broadcast_lands_in_the_next_block_however_far_the_clock_jumps(world):
    chain, http, clock = world
    tx_hash = http.broadcast(sign(CLOSE))["txhash"]
    assert http.get(f"{TXS}/{tx_hash}").status_code == 404
    assert chain.is_open(DSEQ)
    clock.shift(86_400)
    [landed] = chain.transactions
    assert (landed.hash, landed.height, landed.code) == (tx_hash, HEIGHT + 1, 0)
    assert [url.rpartition(".")[2] for url in landed.type_urls] == ["MsgExec", "MsgCloseDeployment"]
    assert (chain.closed_by(DSEQ), chain.wallet()) == (GUARD, 104_989_000)


def test_the_mempool_counts_towards_the_sequence_but_queries_do_not_see_it(world):
    chain, http, clock = world
    first = sign(deposit(DSEQ, 1))
    assert [http.broadcast(first)["code"] for _ in range(2)] == [0, 19]
    assert sequence(http) == "7"
    assert "expected 8, got 7" in http.broadcast(sign(deposit(DSEQ, 2)))["raw_log"]
    assert "expected 8, got 7" in http.simulate(sign(deposit(DSEQ, 2))).json()["message"]
    assert http.broadcast(sign(deposit(DSEQ, 2), sequence=8))["code"] == 0
    clock.shift(6)
    assert (chain.deposits(DSEQ), http.broadcast(first)["code"]) == ([1, 2], 19)


def test_one_failing_message_undoes_the_others_but_spends_fee_and_sequence(world):
    chain, http, _ = world
    chain.owner_close(OTHER)
    result = land(world, sign(CLOSE, wrapped(close(OTHER))))
    assert outcome(result) == ("deployment", 5)
    assert result["raw_log"].startswith("failed to execute message; message index: 1: ")
    assert chain.is_open(DSEQ)
    assert (sequence(http), chain.wallet("uakt", owner=GUARD)) == ("8", 40_000)


def test_a_failure_inside_an_exec_is_given_the_index_of_the_exec(world):
    result = land(world, sign(wrapped(close(DSEQ), close("1"))))
    assert outcome(result) == ("deployment", 4)
    assert "message index: 0" in result["raw_log"]


def test_a_simulation_checks_no_signature_changes_nothing_and_omits_an_absent_fee(world):
    chain, http, _ = world
    answer = http.simulate(sign(CLOSE, gas=0, fee=0, alter=lambda r, s: b"\0"))
    gas = int(answer.json()["gas_info"]["gas_used"])
    assert chain.is_open(DSEQ)
    assert outcome(land(world, sign(CLOSE, gas=gas))) == ("sdk", 11)
    assert land(world, sign(CLOSE, gas=gas * 13 // 10, sequence=8))["code"] == 0
    failed = http.simulate(sign(CLOSE, sequence=9))
    assert (failed.status_code, failed.json()["code"]) == (500, 2)
    assert "Deployment closed" in failed.json()["message"]


@pytest.mark.parametrize(
    ("how", "limits_when_spent", "too_much"),
    [
        (lambda amount: deposit(DSEQ, amount), [[]], ("market", 28)),
        (
            lambda amount: wrapped(deposit(DSEQ, amount, signer=OWNER, sources=[BALANCE])),
            [],
            ("sdk", 5),
        ),
    ],
    ids=["direct", "wrapped"],
)
def test_a_top_up_spends_the_owner_s_money_up_to_the_limit(world, how, limits_when_spent, too_much):
    chain, http, _ = world
    assert outcome(land(world, sign(how(10_000_001)))) == too_much
    assert land(world, sign(how(10_000_000), sequence=8))["code"] == 0
    assert (chain.wallet(), chain.deposits(DSEQ)) == (90_000_000, [10_000_000])
    chain.owner_close(DSEQ)
    assert (chain.wallet(), deposit_limits(http)) == (104_988_000, limits_when_spent)


def test_a_grant_is_no_use_without_money(world):
    chain, http, _ = world
    chain.set_wallet(4)
    assert outcome(land(world, sign(deposit(DSEQ, 5)))) == ("sdk", 5)
    assert deposit_limits(http) == [[{"denom": "uact", "amount": "10000000"}]]


@pytest.mark.parametrize(
    ("amount", "state", "cost"), [(400, "overdrawn", 400), (5000, "closed", 1000)]
)
def test_a_deposit_into_an_overdrawn_account_pays_the_debt_and_revives_nothing(
    world, amount, state, cost
):
    chain, http, _ = world
    dseq = chain.deploy(deposit=1000, age_blocks=2)
    chain.withdraw(dseq)
    assert land(world, sign(deposit(dseq, amount)))["code"] == 0
    assert (http.escrow(dseq)["state"], chain.wallet()) == (state, 100_000_000 - cost)
    assert not chain.is_open(dseq)


def test_a_deposit_into_a_closed_or_unknown_account_fails(world):
    world[0].owner_close(DSEQ)
    assert outcome(land(world, sign(deposit(DSEQ, 1)))) == ("escrow", 2)
    assert outcome(land(world, sign(deposit("1", 1), sequence=8))) == ("escrow", 3)


def test_grants_expire_and_can_be_revoked(world):
    chain, _, _ = world
    chain.grant_close(GUARD, expires_in=3)
    assert outcome(land(world, sign(CLOSE))) == ("authz", 2)
    chain.revoke(GUARD, "deposit")
    assert "insufficient balance" in land(world, sign(deposit(DSEQ, 1), sequence=8))["raw_log"]


def test_a_fee_grant_is_paid_by_the_owner_until_it_is_spent(world):
    chain, http, _ = world
    chain.grant_fees(GUARD, 10_000)
    assert outcome(http.broadcast(sign(CLOSE, granter=OWNER, fee=10_001))) == ("feegrant", 2)
    assert land(world, sign(CLOSE, granter=OWNER))["code"] == 0
    assert (chain.wallet("uakt"), chain.wallet("uakt", owner=GUARD)) == (40_000, 50_000)
    assert outcome(http.broadcast(sign(CLOSE, granter=OWNER, sequence=8))) == ("sdk", 38)


@pytest.mark.parametrize(
    ("stalled_blocks", "codes", "after"), [(9, [0], "8"), (10, [30], "7"), (11, [], "7")]
)
def test_a_stalled_transaction_dies_at_its_timeout(world, stalled_blocks, codes, after):
    chain, http, clock = world
    chain.mempool_stalled = True
    assert http.broadcast(sign(CLOSE, timeout=HEIGHT + 10))["code"] == 0
    clock.shift(6 * stalled_blocks)
    chain.mempool_stalled = False
    assert chain.transactions == []
    clock.shift(6)
    assert ([landed.code for landed in chain.transactions], sequence(http)) == (codes, after)


def test_a_staged_failure_strikes_once(world):
    world[0].fail_next_in_block("undefined", 111222, "negative decimal coin amount")
    assert outcome(land(world, sign(CLOSE))) == ("undefined", 111222)
    assert land(world, sign(CLOSE, sequence=8))["code"] == 0


@pytest.mark.parametrize(("fault", "value"), [("tx_index", False), ("lag_blocks", 1)])
def test_a_node_may_not_find_a_transaction_that_landed(world, fault, value):
    chain, http, _ = world
    tx_hash = land(world, sign(CLOSE))["txhash"]
    setattr(chain, fault, value)
    assert http.get(f"{TXS}/{tx_hash}").status_code == 404


def test_malformed_broadcasts(world):
    _, http, _ = world
    assert http.post(TXS, content=b"[").status_code == 400
    assert http.post(TXS, json={"tx_bytes": sign(CLOSE), "mode": "BROADCAST_MODE_BLOCK"}).is_error
