"""A pause closes only after its own clean snapshot is verified."""

import pytest

from leaseguard.jobs.rules import timers
from leaseguard.jobs.rules.saving import saves, snapshots
from leaseguard.model.agent import PartRequest
from leaseguard.model.errors import Refused
from leaseguard.model.snapshot import Archive
from leaseguard.model.times import MINUTE, SECOND
from leaseguard.snapshots.rules import archives
from tests.rules.story import HOOK, service, with_pods

TWO_PATHS = {"paths": ["/data", "/output"]}


def warrant(story):
    return story.ask(timers.warrant)


def has_failed(story, why):
    failure = story.job.snapshots.failure
    return story.job.state == "running" and warrant(story) is None and why in failure.error


def test_a_close_needs_a_verified_upload_and_confirmation_that_nothing_has_run():
    story, agent = with_pods("a")
    attempt = story.begin("pause")
    agent.uploads()
    assert warrant(story) is None
    story.verify()
    assert warrant(story) is None
    agent.reports("held")
    assert warrant(story) == "verified"
    story.close()
    assert (story.job.state, story.job.snapshots.closed_over) == ("paused", attempt)


def test_the_confirmation_grows_stale_and_the_pause_is_given_up():
    story, agent = with_pods("a")
    story.begin("pause")
    story.save(agent)
    story.wait(20 * SECOND)
    assert warrant(story) is None
    story.wait(10 * MINUTE)
    story.verify()
    assert has_failed(story, "nothing confirms")


def test_a_plain_snapshot_closes_nothing_and_warrants_no_later_pause():
    story, agent = with_pods("a")
    earlier = story.snapshot(agent)
    assert (story.job.state, story.step, agent.orders.hold) == ("running", "done", False)
    story.begin("pause")
    agent.reports("held")
    story.store(saves.verified(story.job, earlier, Archive(bytes=9, files=1)))
    story.verify()
    assert (story.job.pending_snapshot.verified_at, warrant(story)) == (None, None)


@pytest.mark.parametrize(
    ("happens", "why"),
    [
        (lambda story, agent: agent.reports("running"), "running again"),
        (lambda story, agent: story.agent("a").reports("booting"), "restarted"),
        (lambda story, agent: story.starts("b"), "rentals changed"),
        (lambda story, agent: agent.reports("beside"), "beside"),
    ],
)
def test_whatever_may_have_written_since_takes_the_warrant_back(happens, why):
    story, agent = with_pods("a")
    story.begin("pause")
    story.save(agent)
    happens(story, agent)
    assert has_failed(story, why)


@pytest.mark.parametrize(
    ("result", "why"),
    [
        ({"state": "failed", "error": "no space"}, "no space"),
        ({"unclean": "it was killed in mid-write"}, "mid-write"),
        ({"files": 0}, "empty"),
        ({"paths": ["/data"]}, "/output does not exist"),
        ({"paths": ["/data", "/output", "/etc"]}, "other paths"),
    ],
)
def test_a_bad_upload_closes_nothing_and_frees_the_workload(result, why):
    story, agent = with_pods("a", snapshot=TWO_PATHS)
    story.begin("pause")
    agent.uploads(**result)
    story.verify()
    assert has_failed(story, why)
    assert not agent.reports("held").orders.hold


def test_a_silent_agent_fails_the_pause_in_time():
    story, _ = with_pods("a")
    story.begin("pause")
    story.wait(8 * MINUTE)
    story.verify()
    assert has_failed(story, "never answered")


@pytest.mark.parametrize(
    "result", [{"empty": ["/output"]}, {"paths": ["/data", "/data-wal", "/output"]}]
)
def test_a_path_that_is_empty_so_far_or_has_a_journal_is_saved(result):
    story, agent = with_pods("a", snapshot=TWO_PATHS)
    story.begin("pause")
    agent.uploads(**result)
    story.verify()
    agent.reports("held")
    assert warrant(story) == "verified"


@pytest.mark.parametrize("accept", [False, True])
def test_a_path_that_lost_its_content_passes_only_on_the_owners_word(accept):
    story, agent = with_pods("a", snapshot=TWO_PATHS)
    good = story.snapshot(agent)
    emptied = story.begin("pause", accept)
    agent.uploads(empty=["/data"])
    story.verify()
    agent.reports("held")
    assert warrant(story) == ("verified" if accept else None)
    assert archives.restore_point(story.job).id == (emptied if accept else good)


def test_data_behind_a_link_stops_a_pause_until_the_owner_accepts_its_loss():
    story, agent = with_pods("a")
    found = {"link": "/data/checkpoints", "target": "/root/ckpt"}
    kept = story.begin("pause")
    agent.uploads(left_out=[found])
    story.verify()
    assert has_failed(story, "whose data is not saved")
    assert archives.restore_point(story.job).id == kept
    finding = story.findings["snapshot_failed"].model_dump_json()
    assert "add /root/ckpt to the snapshot's paths" in finding
    assert "--accept" in finding

    story.begin("pause", accept=True)
    agent.uploads(left_out=[found])
    story.verify()
    agent.reports("held")
    assert warrant(story) == "verified"


def test_the_owners_acceptance_does_not_fix_a_write_that_was_cut_short():
    story, agent = with_pods("a")
    good = story.snapshot(agent)
    story.begin("pause", accept=True)
    agent.uploads(unclean="it was killed in mid-write")
    story.verify()
    assert has_failed(story, "mid-write")
    assert archives.restore_point(story.job).id == good


def test_a_hard_limit_saves_what_there_is():
    story, a, b = with_pods("a", "b", cap_usd=72, limit_wins=True)
    story.wait(55 * MINUTE)
    story.begin()
    b.uploads(state="failed")
    story.save(a)
    story.wait(5 * MINUTE)
    story.close()
    (kept,) = story.job.snapshots.kept
    assert [archive.checksum for archive in kept.archives] == ["files of a"]
    assert not saves.status_of(kept).clean
    assert (story.job.state, story.job.snapshots.closed_over) == ("budget_exceeded", None)


def test_a_plain_snapshot_freezes_no_member_longer_than_its_own_upload():
    story, a, b = with_pods("a", "b")
    story.begin("snapshot")
    a.uploads()
    story.verify()
    assert (a.reports("held").orders.hold, b.reports("running").orders.hold) == (False, True)


@pytest.mark.parametrize("other", [{"boot": "other"}, {"rental": "b"}, {"member": "db"}])
def test_only_the_boot_that_began_an_upload_may_add_to_it(other):
    story, agent = with_pods("a")
    attempt = story.begin("pause")
    part = PartRequest(rental="a", boot=agent.said["boot"], number=1, size=9, sha256="A" * 43 + "=")
    story.store(saves.grant(story.job, attempt, part))
    with pytest.raises(Refused):
        saves.grant(story.job, attempt, part.replace(**other))
    with pytest.raises(Refused):
        saves.grant(story.job, "earlier", part)


def test_a_hook_saves_all_rentals_at_once():
    story = service(snapshot=HOOK)
    story.starts("a", "b")
    story.begin("pause")
    assert not snapshots.is_safe_to_close(story.job, story.now)
    story.hook_saves()
    story.commit_to_close()
    assert story.closing == ["a", "b"]
