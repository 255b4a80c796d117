"""When a workflow is woken, and what allows it to close."""

import pytest

from leaseguard.jobs.rules import timers
from leaseguard.jobs.rules.saving import snapshots
from leaseguard.model.times import HOUR, MINUTE, SECOND
from tests.rules.story import HOOK, START, batch, service, with_pods


def armed():
    story = batch(36)
    story.starts("a")
    story.wait(58 * MINUTE)
    return story


def test_a_timer_is_set_only_when_a_limit_is_near():
    story = batch(36)
    story.starts("a")
    story.wait(56 * MINUTE)
    assert story.job.activity is None
    story.wait(MINUTE)
    assert story.ask(timers.next_step) == ("wait", START + HOUR - 10 * SECOND)
    assert "erases all its files" in story.told("armed")[0].message


@pytest.mark.parametrize("later", [0 * SECOND, MINUTE, HOUR])
def test_a_later_tick_keeps_the_timer_and_its_workflow(later):
    story = armed()
    before = story.job
    story.wait(later)
    assert story.job == before


def test_a_sooner_limit_needs_a_new_workflow_and_a_later_one_does_not():
    story = armed()
    due_at, generation = story.job.activity.due_at, story.job.generation
    story.amend(cap_usd="36.30")
    assert (story.job.activity.due_at, story.job.generation) == (due_at + 30 * SECOND, generation)
    story.starts("b")
    assert story.job.activity.due_at < due_at
    assert story.job.generation == generation + 1


@pytest.mark.parametrize("change", [{"cap_usd": 100}, {"cap_usd": "none"}, {"limit_wins": False}])
def test_lifting_the_limit_takes_the_timer_away(change):
    story = armed()
    story.amend(**change)
    story.wait(5 * MINUTE)
    assert (story.job.activity, story.ask(timers.warrant)) == (None, None)


def test_a_hard_limit_warrants_a_close_only_when_it_is_due():
    story = armed()
    story.wait(100 * SECOND)
    assert story.ask(timers.warrant) is None
    story.wait(10 * SECOND)
    assert story.ask(timers.warrant) == "hard_limit"


@pytest.mark.parametrize(("limit_wins", "warrant"), [(True, "hard_limit"), (False, None)])
def test_a_failed_snapshot_warrants_a_close_only_where_the_limit_wins(limit_wins, warrant):
    story, agent = with_pods("a", cap_usd=36, limit_wins=limit_wins)
    story.wait(55 * MINUTE)
    story.begin()
    agent.uploads(state="failed", error="no space")
    story.wait(5 * MINUTE)
    assert story.ask(timers.warrant) == warrant
    assert story.findings["snapshot_failed"].urgent


def test_raising_the_cap_calls_off_the_pause_and_frees_the_workload():
    story, agent = with_pods("a", cap_usd=36)
    story.wait(55 * MINUTE)
    story.begin()
    story.save(agent)
    story.amend(cap_usd=100)
    assert (story.job.state, story.ask(timers.warrant)) == ("running", None)
    assert not agent.reports("held").orders.hold


def test_raising_the_cap_leaves_a_pause_that_the_owner_asked_for():
    story, _ = with_pods("a", cap_usd=36)
    story.begin("pause")
    story.amend(cap_usd=100)
    assert story.job.state == "pausing"


def test_a_plain_snapshot_gives_way_to_a_limit():
    story, _ = with_pods("a", cap_usd=36)
    story.wait(54 * MINUTE)
    story.begin("snapshot")
    story.wait(MINUTE)
    assert (story.job.activity.cause, story.job.pending_snapshot) == ("cap", None)


def test_tries_grow_rarer_since_each_stops_the_workload():
    story, agent = with_pods("a", cap_usd=36)
    story.wait(HOUR)
    pauses = []
    for _ in range(7):
        story.begin()
        agent.uploads(state="failed")
        pauses.append(snapshots.retry_at(story.job) - story.now)
        assert story.step != "snapshot"
        story.wait(pauses[-1])
    assert [pause / MINUTE for pause in pauses] == [1, 2, 4, 8, 16, 30, 30]


def test_a_hook_is_told_to_let_go_after_a_failed_pause():
    story = service(snapshot=HOOK)
    story.starts("a")
    attempt = story.begin("pause")
    story.do(snapshots.fail, "the hook gave up")
    assert story.step == "release"
    story.store(snapshots.released(story.job, attempt, story.now))
    assert story.step == "done"
