"""A close, from when the guard commits to it until the provider confirms it."""

from decimal import Decimal

import pytest

from leaseguard.budgets.rules import meters
from leaseguard.jobs.rules import closes, requests
from leaseguard.model.errors import Refused
from leaseguard.model.rental import Rental, RentalRecord, View
from leaseguard.model.times import EPOCH, HOUR, MINUTE, SECOND, WALL_CLOCK
from leaseguard.rentals.rules import updates
from tests.rules.story import batch, service, with_pods


def closing(*pods, **fields):
    story = batch(36)
    story.starts(*pods, **fields)
    story.wait(HOUR)
    story.commit_to_close()
    return story


def test_the_guard_never_commits_to_close_without_a_warrant():
    story = batch(36)
    story.starts("a")
    story.wait(58 * MINUTE)
    story.commit_to_close()
    assert (story.job.state, story.closing) == ("running", [])


def test_a_cap_can_be_raised_until_the_guard_commits_to_close_and_not_after():
    story = batch(36)
    story.starts("a")
    story.wait(HOUR)
    story.amend(cap_usd=72)
    story.commit_to_close()
    assert story.closing == []
    story.wait(HOUR)
    story.commit_to_close()
    with pytest.raises(Refused, match="cannot be taken back"):
        story.amend(cap_usd=500)


def test_the_meter_runs_until_the_provider_shows_every_rental_closed():
    story = closing("a", "b")
    story.ends("a")
    story.wait(HOUR)
    assert (story.job.state, story.closing) == ("closing", ["b"])
    assert story.ask(meters.spent_usd) == 108
    story.ends("b")
    assert (story.job.state, str(story.job.stops.stopped_by)) == ("budget_exceeded", "ticker (cap)")


@pytest.mark.parametrize(
    ("has_disk", "state", "words"),
    [(True, "stopped", "was stopped, which kept"), (False, "ended", "was deleted, which erased")],
)
def test_a_limit_keeps_the_disk_that_it_can_and_says_which(has_disk, state, words):
    story = closing("a", has_disk=has_disk)
    story.close()
    (notice,) = story.told("budget_exceeded")
    assert (story.job.rental("a").state, notice.alert) == (state, "normal")
    assert words in notice.message


def test_a_stop_does_not_satisfy_a_discard():
    story = service()
    story.starts("a", has_disk=True)
    story.finish(discard=True)
    story.stops("a")
    assert story.closing == ["a"]
    story.ends("a")
    assert story.job.state == "finished"


def test_a_pod_that_appears_past_the_cap_is_closed_too():
    story = closing("a")
    story.starts("b")
    story.commit_to_close()
    assert story.closing == ["a", "b"]


def test_a_service_that_is_stopped_at_its_cap_has_no_later_pod_erased():
    story = service(cap_usd=36)
    story.starts("a", has_disk=True)
    story.wait(HOUR)
    story.commit_to_close()
    story.starts("b")
    story.commit_to_close()
    assert story.closing == ["a"]


def paused_but_not_closed(**asked):
    story, agent = with_pods("a", **asked)
    story.begin("pause")
    story.save(agent)
    story.commit_to_close()
    return story, agent


def test_a_pause_closes_no_pod_that_its_snapshot_lacks():
    story, _ = paused_but_not_closed()
    story.starts("b")
    story.close()
    assert (story.job.state, [each.id for each in story.job.billing]) == ("running", ["b"])


def test_a_pause_leaves_the_next_run_of_its_pod_alone():
    story, _ = paused_but_not_closed(disk=True)
    story.wait(MINUTE)
    story.starts("a", started=story.clock.tick_at(story.now - SECOND))
    assert (story.job.state, story.closing) == ("running", [])


def test_no_workload_starts_after_the_guard_commits_to_close():
    story, agent = paused_but_not_closed()
    assert agent.reports("held").orders.hold
    assert story.agent("a").reports("booting").orders.hold
    story.ends("a")
    assert agent.reports("held").orders.hold


def test_a_limit_that_overtakes_the_snapshot_says_what_was_not_saved():
    story, _ = with_pods("a", cap_usd=36, limit_wins=True)
    story.wait(HOUR)
    story.close()
    assert "/data was not saved" in story.job.reason
    assert "There is no snapshot" in story.told("budget_exceeded")[0].message
    assert story.job.snapshots.closed_over is None


def test_finishing_over_unsaved_state_takes_discard():
    story, agent = with_pods("a")
    with pytest.raises(Refused, match="erases all its files"):
        story.finish()
    story.pause(agent)
    story.finish()
    assert story.job.state == "finished"


def test_only_the_present_workflow_is_started_again():
    story = closing("a")
    job = story.job
    assert closes.restart(job, job.generation - 1, story.now) == job
    assert closes.restart(job, job.generation, story.now).generation == job.generation + 1


def test_the_same_failure_to_close_is_told_once():
    story = closing("a")
    for _ in range(3):
        story.store(closes.note_try(story.job, "the key is refused", story.now))
    assert len(story.told("close_failed")) == 1


def test_a_paused_job_whose_owner_stops_its_collected_pod_is_paused_again():
    story, agent = with_pods("a", disk=True)
    story.pause(agent)
    story.collect()
    story.starts("a")
    assert story.job.state == "running"
    story.stops("a")
    assert (story.job.state, story.job.collection) == ("paused", None)


def test_no_restore_replaces_the_disk_of_a_pod_that_joined_a_pauses_close():
    story, _ = paused_but_not_closed(disk=True, cap_usd=1, limit_wins=True)
    story.starts("b", has_disk=True)
    story.agent("b", "b").runs()
    story.wait(HOUR)
    story.close()
    assert (story.job.billing, story.job.snapshots.closed_over) == ((), None)

    story.starts("b")
    assert not any(a.rental == "b" and not a.has_run for a in story.job.agents.values())


@pytest.mark.parametrize("cause", ["pause", "snapshot"])
def test_accept_counts_when_the_same_request_is_already_under_way(cause):
    story, _ = with_pods("a")
    under_way = story.begin(cause)
    story.do(requests.save_state, cause, True, story.account)
    assert (story.job.saving.accept, story.job.pending_snapshot.id) == (True, under_way)


def test_a_stale_list_from_the_moment_of_a_close_does_not_bring_the_pod_back():
    pod = Rental(id="pod", kind="pod", state="billing", is_instance=True, started=Decimal(1))
    ended = {"seen": pod.replace(state="ended"), "as_of": Decimal(100), "seen_with": "key"}
    record = RentalRecord(account="a", id="pod", known_since=EPOCH, ended_at=EPOCH, **ended)
    view = View(WALL_CLOCK, Decimal(101), "key", {"pod": pod})
    assert updates.fold(record, view, EPOCH) is record
