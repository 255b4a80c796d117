"""Limits, finish and lost launches on Akash, with the stack's key and through Console."""

import hashlib

import pytest

from tests.harness.world import MINUTE

MANIFEST = hashlib.sha256(b"manifest")


@pytest.fixture(params=["kms", "console"])
def either_wallet(request, world):
    if request.param == "console":
        world.use_console()
    return world


def near_its_cap(world, job="render-1", blocks_left=25):
    dseq = world.akash.deploy(deposit=80_000_000, price=80_000, age_blocks=625 - blocks_left)
    world.batch(job, account="agents", rentals=[dseq])
    return dseq


def test_a_job_is_closed_before_its_cap_and_the_rest_is_refunded(either_wallet):
    world = either_wallet
    dseq, wallet = near_its_cap(world), world.akash.wallet()
    world.run(4 * MINUTE)

    assert 49_000_000 < world.akash.spent(dseq) <= 50_000_000
    job = world.job()
    assert (job["state"], float(job["spent_usd"])) == (
        "budget_exceeded",
        float(world.akash.spent(dseq)) / 1e6,
    )
    refund = (world.akash.wallet() - wallet) / 1e6
    assert f"${refund:.2f} was refunded" in world.events("rental.ended")[0]["message"]


@pytest.mark.slow
def test_thirty_jobs_due_together_share_transactions_and_all_keep_their_caps(world):
    dseqs = [near_its_cap(world, f"job-{number}", 20) for number in range(30)]
    world.run(2 * MINUTE + 10)
    assert not any(map(world.akash.is_open, dseqs))
    assert max(map(world.akash.spent, dseqs)) <= 50_000_000
    assert len(world.akash.transactions) <= 6


def test_a_close_that_fails_in_its_block_is_not_a_close(world):
    dseq = near_its_cap(world, blocks_left=5)
    world.akash.fail_next_in_block("sdk", 11, "out of gas")
    world.passes()
    world.run(8)
    assert (world.akash.is_open(dseq), world.job()["state"]) == (True, "closing")
    world.run(30)
    assert (world.akash.is_open(dseq), world.job()["state"]) == (False, "budget_exceeded")
    assert "out of gas" in world.events("close.failed")[0]["message"]


def test_a_close_without_its_grant_pages_a_person_and_starves_no_top_up(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    world.akash.revoke(world.address, "close")
    near_its_cap(world, blocks_left=5)
    world.run(2 * MINUTE)
    low = world.akash.deploy(deposit=600_000)
    world.service(rentals=[low])
    world.run(3 * MINUTE)
    assert "authorization" in world.findings("close_failing")[0]["message"]
    assert len(world.akash.deposits(low)) == 1


def test_closes_go_before_deposits(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    first, second = near_its_cap(world, "a", 5), near_its_cap(world, "b", 5)
    world.invoke("ReconcileLeases")
    world.run(1)  # One close is using the key, and the other waits for it.
    low = world.akash.deploy(deposit=600_000)
    world.service(rentals=[low])
    world.invoke("PollEscrow")
    assert not world.akash.deposits(low)
    world.run(90)
    assert (world.akash.is_open(first), world.akash.is_open(second)) == (False, False)
    assert world.akash.deposits(low)


def test_finishing_persistent_storage_needs_discard(either_wallet):
    world = either_wallet
    dseq = world.akash.deploy(deposit=50_000_000, persistent=True)
    world.service(rentals=[dseq])
    world.passes()
    assert world.api.post("/v1/jobs/agent-1/finish").status_code == 409
    world.call("POST", "/jobs/agent-1/finish", {"discard": True})
    world.run(20)
    assert (world.akash.is_open(dseq), world.job("agent-1")["state"]) == (False, "finished")


def test_finishing_a_lost_job_gets_its_deposit_back(world):
    dseq = world.akash.deploy(deposit=50_000_000)
    world.service(rentals=[dseq])
    world.passes()
    world.akash.provider_close(dseq)
    world.passes()
    world.call("POST", "/jobs/agent-1/finish")
    world.run(MINUTE)
    assert (world.akash.is_open(dseq), world.findings()) == (False, [])


def test_a_dseq_is_never_closed_under_another_owner(world):
    dseq = near_its_cap(world)
    world.passes()
    other = "akash1qy47a3xd46rpw6dfv6q6zy7s8hhjx5ty8cq5x2"
    world.configure(agents={"owner": other})
    world.run(3 * MINUTE)
    assert (world.akash.is_open(dseq), world.job()["state"]) == (True, "closing")
    assert not any("simulate" in request.path for request in world.akash.requests)


def test_an_expected_dseq_binds_however_late_it_lands(world):
    world.service(expect={"dseq": "28400777"})
    world.run(4 * MINUTE)
    assert world.job("agent-1")["state"] == "admitted"
    world.akash.deploy("28400777", deposit=50_000_000)
    world.run(MINUTE)
    assert world.job("agent-1")["state"] == "running"


def deploy(world, **more):
    return world.akash.deploy(manifest_hash=MANIFEST.digest(), deposit=50_000_000, **more)


def test_a_manifest_hash_binds_the_one_deployment_made_after_it(world):
    deploy(world, age_blocks=20)
    world.service(expect={"manifest_hash": MANIFEST.hexdigest()})
    world.passes()
    assert world.job("agent-1")["rentals"] == []
    ours = deploy(world)
    world.passes()
    deploy(world)
    world.passes()
    assert world.job("agent-1")["rentals"] == [ours]


@pytest.mark.parametrize(("jobs", "deployments"), [(1, 2), (2, 1)])
def test_an_ambiguous_hash_binds_nothing_and_closes_nothing(world, jobs, deployments):
    world.configure(agents={"orphans": "close"})
    world.inventory("agents", [world.akash.deploy(deposit=50_000_000) for _ in range(5)])
    for number in range(jobs):
        world.service(f"agent-{number}", expect={"manifest_hash": MANIFEST.hexdigest()})
    dseqs = [deploy(world) for _ in range(deployments)]
    world.skip(31 * MINUTE)
    world.inventory("agents", set(world.akash.dseqs()) - set(dseqs))
    world.passes()
    assert world.job("agent-0")["rentals"] == []
    assert len(world.findings("orphan")) == deployments
    assert not any("will close" in finding["message"] for finding in world.findings())


def test_a_node_that_lags_does_not_prove_that_a_named_deployment_never_came(world):
    world.service()
    world.skip(2 * MINUTE)
    world.akash.lag_blocks = 15
    dseq = world.akash.deploy(deposit=10**8)
    world.call("PATCH", "/jobs/agent-1", {"rentals": [dseq]})
    world.call("POST", "/jobs/agent-1/finish", {"discard": True})
    world.run(30)
    assert (world.job("agent-1")["state"], world.events("rental.unknown")) == ("closing", [])
    world.run(4 * MINUTE)
    assert (world.job("agent-1")["state"], world.akash.is_open(dseq)) == ("finished", False)
