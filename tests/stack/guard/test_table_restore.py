"""The procedure of docs/reference/recovery.md for a damaged table, on MiniStack's DynamoDB."""

import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leaseguard.services import aws
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent, Backend
from tests.harness.world import DAY, HOUR, MINUTE, new_world
from tests.stack.state.test_resume import paused, resume

gateway = pytest.fixture(logged_in, autouse=True)

pytestmark = pytest.mark.slow


class Backups:
    """Point-in-time backups as on AWS, because MiniStack only copies the current table."""

    def __init__(self, world):
        self.dynamodb, self.table = (
            aws.client("dynamodb"),
            world.deployment.stack.resources["Table"],
        )
        self._past = {}
        for event, handler in (
            ("before-parameter-build.dynamodb.RestoreTableToPointInTime", self._note),
            ("after-call.dynamodb.RestoreTableToPointInTime", self._go_back),
            ("after-call.dynamodb.DescribeContinuousBackups", self._describe),
        ):
            self.dynamodb.meta.events.register(event, handler)
            world.cleanup.callback(self.dynamodb.meta.events.unregister, event, handler)
        self._world = world

    def mark(self):
        self._world.run(2)
        at = datetime.now(UTC).replace(microsecond=0)
        self._past[at] = self._items(self.table)
        self._world.run(2)
        return at.isoformat()

    def erase(self, prefix="", table=None):
        for item in self._items(table := table or self.table):
            if item["pk"]["S"].startswith(prefix):
                self.dynamodb.delete_item(TableName=table, Key={k: item[k] for k in ("pk", "sk")})

    def _items(self, table):
        return self.dynamodb.scan(TableName=table)["Items"]

    def _note(self, params, **_):
        self._asked = dict(params)

    def _go_back(self, **_):
        self.erase(table=(copy := self._asked["TargetTableName"]))
        for item in self._past[self._asked["RestoreDateTime"]]:
            self.dynamodb.put_item(TableName=copy, Item=item)

    def _describe(self, parsed, **_):
        parsed["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"] = {
            "PointInTimeRecoveryStatus": "ENABLED",
            "EarliestRestorableDateTime": datetime.fromtimestamp(time.time() - 35 * DAY, UTC),
            "LatestRestorableDateTime": datetime.fromtimestamp(time.time() - 5 * MINUTE, UTC),
        }


@pytest.fixture
def world(deployment):
    with new_world(deployment, in_memory=False) as world:
        world.disabled = set(deployment.stack.scheduled)
        yield world


@pytest.fixture
def backups(world):
    return Backups(world)


def restore(world, at, code=0):
    world.skip(6 * MINUTE)
    said = run(f"stack restore {at} --yes", code).said
    world.passes()
    return said


def test_a_table_that_was_emptied_gets_back_its_jobs_snapshots_tokens_and_feed(world, backups):
    agents = paused(world, "runpod")
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    dseq = world.akash.deploy(deposit=10**9)
    world.service("lease", rentals=[dseq], cap_usd="30", tenant="acme", limit_wins=True)
    world.passes()
    events, tenant = world.events(), world.call("GET", "/tenants/acme")
    at = backups.mark()

    backups.erase()
    world.passes()  # The guard keeps running, and sees the lease as unknown.
    assert "app, lease" in restore(world, at).replace(" and", ",")
    assert world.events()[: len(events)] == events
    assert world.events("hold.on")
    assert world.call("GET", "/tenants/acme")["left_usd"] == tenant["left_usd"]
    assert backups.dynamodb.list_tables()["TableNames"] == [backups.table]

    run("hold off")
    assert (resume(world), agents[0].data) == ("running", b"the same bytes")
    world.call("POST", "/jobs/lease/finish", {"discard": True})
    world.run(30)
    assert world.akash.closed_by(dseq) == world.address


def test_what_is_whole_stays_and_a_revoked_token_stays_revoked(world, backups):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "200"})
    for name in ("damaged", "whole"):
        world.batch(name, tenant="acme")
    token = world.call("POST", "/tokens", {"name": "leaked", "scope": "admin"})
    at = backups.mark()
    world.call("PATCH", "/jobs/whole", {"cap_usd": "70"})
    world.call("DELETE", f"/tokens/{token['id']}")
    for key in ("job#damaged#", "hold#"):
        junk = {"pk": {"S": key}, "sk": {"S": "#"}, "data": {"S": "{"}}
        backups.dynamodb.put_item(TableName=backups.table, Item=junk)

    assert "tokens" not in restore(world, at)
    assert [float(world.job(name)["cap_usd"]) for name in ("damaged", "whole")] == [50, 70]
    assert float(world.call("GET", "/tenants/acme")["left_usd"]) == 80
    assert [each["name"] for each in world.call("GET", "/tokens")["tokens"]] == ["local"]


@pytest.mark.parametrize("is_mid_pause", [False, True])
def test_a_time_that_is_too_early_loses_no_later_snapshot(world, backups, is_mid_pause):
    pod = world.runpod.create_pod()
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})["pod_env"]
    Agent(world, env, pod, b"work")
    world.passes()
    early = backups.mark()
    world.call("POST", "/jobs/app/pause")
    early = backups.mark() if is_mid_pause else early
    world.run(30)
    snapshot, late = world.job("app")["snapshot"], backups.mark()
    backups.erase()

    assert "Run this again with a later time" in restore(world, early, 1)
    restore(world, late)
    assert world.job("app")["snapshot"] == snapshot
    run("snapshots download app")


def test_a_job_that_was_registered_again_meanwhile_keeps_its_old_snapshots(world, backups):
    agents = paused(world, "runpod", launch=False)
    at = backups.mark()
    backups.erase("job#")
    world.service("app", "render", snapshot={"paths": ["/data"]})
    world.passes()

    restore(world, at)
    assert (world.job("app")["state"], agents) == ("paused", [])
    run("snapshots download app")


def test_a_job_that_has_saved_new_work_since_it_was_registered_again_lists_both(world, backups):
    paused(world, "runpod", launch=False)
    old, at = world.job("app")["snapshot"], backups.mark()
    backups.erase("job#")
    world.runpod.on_start = None
    pod = world.runpod.create_pod()
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})["pod_env"]
    Agent(world, env, pod, b"a fresh start")
    world.passes()
    world.call("POST", "/jobs/app/snapshot")
    world.run(30)

    assert "shows their old snapshots too" in restore(world, at)
    assert [each["id"] for each in world.call("GET", "/jobs/app/snapshots")["snapshots"]][1:] == [
        old
    ]
    assert world.job("app")["state"] == "running"


def test_a_job_that_changed_after_that_time_is_not_set_back(world, backups):
    world.batch()
    early = backups.mark()
    world.call("POST", "/jobs/render-1/finish")
    late = backups.mark()
    backups.erase("job#")
    assert "was still changing at" in restore(world, early, 1)
    restore(world, late)
    assert world.job()["state"] == "finished"


@pytest.mark.parametrize("is_registered_again", [False, True])
def test_a_job_takes_in_what_its_rentals_did_while_it_was_lost(world, backups, is_registered_again):
    world.batch(cap="500")
    pods = [world.pod()]
    world.passes()
    at = backups.mark()
    backups.erase("job#")
    world.runpod.terminate_pod(pods[0])
    world.passes()
    if is_registered_again:
        world.batch(cap="500")
        pods.append(world.pod())
        world.passes()

    restore(world, at)
    world.skip(HOUR)
    world.passes()
    true = sum(map(world.runpod.running_cost_of, pods))
    least, most = (Decimal(world.job()[f"spent_{end}_usd"]) for end in ("min", "max"))
    assert true - 2 < least <= round(true, 6) <= most < true + 2
    assert world.job()["state"] == ("running" if is_registered_again else "lost")


def test_no_event_id_that_a_reader_has_had_is_used_again(world, backups):
    hook = world.endpoint(("alerts", "webhook"), Backend())
    world.events()
    at = backups.mark()
    for name in "abcdef":
        world.batch(name)
    cursor, taken = world.events()[-1]["id"], len(hook.calls)
    backups.erase()

    restore(world, at)
    world.batch("next")
    world.events()
    assert "next" in [
        event["job"] for event in world.call("GET", "/events", after=cursor)["events"]
    ]
    ids = [call["id"] for call in hook.calls]
    assert len(set(ids)) == len(ids) > taken


@pytest.mark.parametrize(
    ("time", "words"),
    [("2027-01-12T08:00", "with its zone"), ("soon", "with its zone"), ("40d", "has backups from")],
)
def test_a_time_that_cannot_be_used_changes_nothing(world, backups, time, words):
    assert words in run(f"stack restore {time} --yes", 2).said
    assert not world.call("GET", "/hold")["on"]
