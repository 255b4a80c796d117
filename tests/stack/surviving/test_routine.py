"""`snapshot.every` saves a workload that runs on, and says nothing while that works."""

import time
from datetime import datetime
from itertools import pairwise

import pytest

from tests.cli.driver import logged_in, run
from tests.harness.pods import Backend
from tests.harness.world import HOUR, MINUTE
from tests.stack.surviving.jobs import EVERY, WORK, App

gateway = pytest.fixture(logged_in)


def test_routine_snapshots_stop_nothing_and_disturb_nobody(world):
    app = App(world)
    app.agent.eager = False
    app.until(lambda: app.snapshots)
    events, seen = len(world.events()), set()
    for number in range(60):
        app.agent.data = b"work %d" % number
        world.run(5)
        job = app.job
        age = time.time() - datetime.fromisoformat(job["snapshot_at"]).timestamp()
        assert (job["health"], job["snapshotting"], app.agent.phase) == ("ok", False, "running")
        assert age <= 2 * MINUTE
        seen.add(job["snapshot"])
    assert 3 <= len(seen) <= 5
    assert {(s["cause"], s["clean"], s["problem"]) for s in app.snapshots} == {
        ("routine", False, None)
    }
    assert (len(world.events()), world.emails(), world.findings()) == (events, [], [])


def test_a_hook_gets_the_same_schedule(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    pod = world.runpod.create_pod()
    world.service("app", "render", rentals=[pod], snapshot={"hook": "backup", "every": "30s"})
    world.run(3 * MINUTE)
    times = [datetime.fromisoformat(call["timestamp"]).timestamp() for call in hook.calls]
    assert {(call["type"], call["data"]["hold"]) for call in hook.calls} == {
        ("snapshot.start", False)
    }
    assert len(times) >= 6
    assert all(15 <= later - earlier <= 30 for earlier, later in pairwise(times))
    assert (world.job("app")["health"], world.emails()) == ("ok", [])


def test_a_routine_snapshot_never_warrants_a_close(world):
    app = App(world)
    app.until(lambda: app.snapshots)
    app.agent.data, app.agent.flaw = b"newer", "fails"
    app.ask("pause")
    assert (app.job["state"], app.billing) == ("running", [app.first])

    app.agent.flaw = None
    app.until(lambda: len(app.snapshots) > 1)
    assert world.findings("snapshot_failed")
    app.ask("pause")
    assert (app.job["state"], app.snapshots[0]["clean"]) == ("paused", True)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [("fails", "out of memory"), ("killed", "while it was writing"), ("hangs", "still under way")],
)
def test_stale_snapshot_tells_once_when_they_stop_and_ends_when_they_go_on(world, flaw, words):
    app = App(world, snapshot=EVERY | {"every": "30s"})
    app.until(lambda: app.snapshots)
    good, app.agent.flaw = app.job["snapshot"], flaw
    assert 90 <= app.until(lambda: world.findings()) + 10 <= 160
    world.run(MINUTE)
    (finding,), (email,) = world.findings(), world.emails()
    assert (finding["kind"], words in email.body) == ("stale_snapshot", True)
    assert (app.job["health"], app.job["snapshot"]) == ("at_risk", good)

    app.agent.flaw = None
    app.agent.restart()
    app.until(lambda: not world.findings())


def test_a_half_written_checkpoint_never_displaces_the_last_good_one(world):
    app = App(world, snapshot=EVERY | {"every": "15s"})
    app.until(lambda: app.snapshots)
    app.agent.data, app.agent.flaw = b"half", "killed"
    world.run(2 * MINUTE)
    world.skip(30 * 24 * HOUR)
    world.run(MINUTE)
    world.invoke("SweepBucket")
    app.lose()
    world.run(MINUTE)
    app.ask("resume")
    assert app.agent.data == WORK


def test_a_newer_snapshot_that_a_recovery_passed_over_is_named_and_kept(world):
    app = App(world, recover={})
    app.until(lambda: app.snapshots)
    app.agent.flaw, app.agent.data = "killed", b"later, and in doubt"
    app.until(lambda: app.snapshots[0]["problem"])
    newer = app.snapshots[0]["id"]
    app.lose()
    app.until_running_anew()
    world.run(10 * MINUTE)
    assert (app.agent.data, newer in [each["id"] for each in app.snapshots]) == (WORK, True)
    assert f"{newer} is newer" in world.emails("recovered")[0].body


def test_failed_routine_snapshots_do_not_put_off_the_pause_at_a_limit(world):
    app = App(world, snapshot=EVERY | {"every": "15s", "timeout": "1m"}, max_runtime="5m")
    app.agent.flaw = "fails"
    world.run(3 * MINUTE)
    app.agent.flaw, app.agent.data = None, b"last"
    world.run(2 * MINUTE)
    assert (app.job["state"], app.snapshots[0]["clean"]) == ("budget_exceeded", True)


def test_a_long_upload_may_go_on_but_gives_way_to_a_limit(world):
    app = App(world, snapshot=EVERY | {"timeout": "1m"}, max_runtime="10m", limit_wins=True)
    app.agent.flaw = "hangs"
    app.until(lambda: app.agent.snapshot)
    first, app.agent.flaw = app.agent.snapshot["id"], None
    world.run(6 * MINUTE)
    assert app.agent.snapshot["id"] == first
    world.run(3 * MINUTE)
    assert (app.billing, [each["clean"] for each in app.snapshots]) == ([], [True])


def test_an_old_agent_is_never_stopped_for_a_routine_and_its_owner_is_told(world):
    app = App(world, revision=1, snapshot=EVERY | {"every": "15s"})
    world.run(2 * MINUTE)
    (finding,) = world.findings()
    assert (app.agent.snapshot, "put the current one in its image" in finding["message"]) == (
        None,
        True,
    )
    app.ask("pause")
    assert app.job["state"] == "paused"


def test_paths_that_the_owner_has_vouched_for_do_not_go_stale(world):
    app = App(world, snapshot=EVERY | {"every": "15s"})
    app.agent.data = b""
    app.until(world.findings)
    app.ask("snapshot", accept=True)
    world.run(3 * MINUTE)
    assert (world.findings(), app.snapshots[0]["cause"]) == ([], "routine")


def test_a_routine_does_not_hide_that_a_job_is_unused(world):
    app = App(world, kind="batch", cap_usd="50", snapshot=EVERY | {"every": "15s"})
    app.agent.rests(2 * HOUR)
    world.run(3 * MINUTE)
    assert app.job["workload"] == "unused"


def test_the_command_line_sets_changes_and_ends_a_routine(world, gateway):
    app = App(world, snapshot={"paths": ["/data"], "timeout": "2m"})
    run("""amend app --snapshot-every 15s --snapshot-before 'sh -c "sync; sync"' --yes""")
    app.until(lambda: app.agent.orders["snapshot"])
    assert app.agent.orders["snapshot"]["before"] == ["sh", "-c", "sync; sync"]
    run("amend app --snapshot-keep-gb 5 --yes")
    method = app.job["snapshot_method"]
    assert [method[key] for key in ("every", "timeout", "keep_gb")] == ["15s", "2m", 5]
    run("amend app --snapshot-every none --yes")
    count = len(app.snapshots)
    world.run(2 * MINUTE)
    assert (len(app.snapshots), world.findings()) == (count, [])
    assert "15s" in run("amend app --snapshot-every 5s", 2).err
    assert "sh -c" in run("amend app --snapshot-before 'a && b'", 2).err
