"""Each member is saved and restored apart, and a pause accounts for all that it would erase."""

import pytest

from leaseguard.jobs.rules import timers
from leaseguard.model.errors import Refused
from leaseguard.model.times import HOUR, MINUTE, SECOND
from leaseguard.snapshots.rules import members
from tests.rules.story import LAUNCH, PATHS, service, with_pods, with_services


def gap(story):
    return members.gap(story.job, story.now)


@pytest.mark.parametrize("start", [with_pods, with_services])
def test_a_pause_waits_for_every_member(start):
    story, web, db = start("web", "db")
    story.begin("pause")
    story.save(web)
    assert story.ask(timers.warrant) is None
    story.save(db)
    web.reports("held")
    story.close()
    saved = {archive.checksum for archive in story.job.snapshots.kept[-1].archives}
    assert (story.job.state, saved) == ("paused", {"files of web", "files of db"})


def test_one_member_that_fails_frees_all_and_closes_nothing():
    story, web, db = with_services("web", "db")
    story.begin("pause")
    story.save(web)
    db.uploads(state="failed", error="no space")
    assert "db in 1: no space" in story.job.snapshots.failure.error
    assert (story.job.state, web.reports("held").orders.hold) == ("running", False)


def test_a_member_that_has_gone_silent_still_counts():
    story, web, _ = with_services("web", "db", volumes=0)
    story.wait(HOUR)
    story.begin("pause")
    story.save(web)
    story.wait(8 * MINUTE)
    web.reports("held")
    assert story.job.state == "running"
    assert "db in 1: its agent never answered" in story.job.snapshots.failure.error


def test_a_pause_gives_a_slower_service_its_turn_to_report():
    story = service("agents", snapshot=PATHS)
    story.starts("1", containers=2)
    web = story.agent("1", "web").runs()
    story.begin("pause")
    story.save(web)
    assert story.ask(timers.warrant) is None
    db = story.agent("1", "db").runs()
    story.verify()
    story.save(db)
    assert story.job.snapshots.kept[-1].members.keys() == {"web", "db"}


def test_a_service_with_no_agent_and_no_volume_does_not_block_a_pause():
    story = service("agents", snapshot=PATHS)
    story.starts("1", containers=2, persistent_volumes=1)
    db = story.agent("1", "db", volumes=1).runs()
    story.wait(5 * MINUTE)
    story.pause(db)
    assert story.job.state == "paused"


def test_a_pod_with_no_agent_is_told_once_it_has_had_time_to_boot():
    story, _ = with_pods("a")
    story.starts("b")
    assert gap(story) is None
    story.wait(15 * MINUTE)
    assert "no agent has been heard in b" in story.findings["cannot_save"].summary
    with pytest.raises(Refused, match="no agent"):
        story.begin("pause")


def test_a_pod_that_is_still_booting_is_not_closed_unsaved():
    story, a = with_pods("a")
    story.starts("b")
    story.begin("pause")
    story.save(a)
    story.wait(8 * MINUTE)
    a.reports("held")
    assert story.job.state == "running"
    assert "no agent has been heard in b" in story.job.snapshots.failure.error


def test_a_volume_that_no_path_covers_is_told_at_once():
    story, _, db = with_services("web", "db")
    db.reports("running", volumes=0)
    assert "1 of the 2 persistent volumes" in gap(story)


@pytest.mark.parametrize(("containers", "can_pause"), [(1, True), (2, False)])
def test_a_released_agent_vouches_only_for_a_lease_that_it_has_to_itself(containers, can_pause):
    story = service("agents", snapshot=PATHS)
    story.starts("1", containers=containers, persistent_volumes=containers)
    story.agent("1", released=True).runs()
    story.wait(15 * MINUTE)
    assert (gap(story) is None) == can_pause


def test_two_containers_under_one_name_block_a_pause():
    story, first, _ = with_services("web", "web", volumes=0)
    story.wait(MINUTE)
    first.reports("running")
    assert "several containers" in gap(story)


def test_a_late_report_from_before_a_restart_is_no_second_container():
    story, first = with_pods("a")
    story.agent("a").runs()
    story.wait(2 * SECOND)
    first.reports("running")
    assert gap(story) is None


def test_too_many_members_are_told_beforehand():
    story, *_ = with_pods(*(f"pod{n}" for n in range(33)))
    assert "over 32 members" in gap(story)


def test_a_service_that_a_new_manifest_drops_is_not_waited_for():
    story, web, _ = with_services("web", "db")
    story.starts("1", manifest_hash="first")
    story.starts("1", manifest_hash="second", containers=1, persistent_volumes=1)
    story.pause(web.reports("running"))
    assert story.job.state == "paused"


def test_a_new_manifest_that_drops_the_agent_is_told_beforehand():
    story, _ = with_services("web")
    story.starts("1", manifest_hash="first")
    story.starts("1", manifest_hash="second")
    story.wait(HOUR)
    assert "cannot_save" in story.findings


def test_each_service_gets_its_own_files_back_on_a_new_lease():
    story, *saved = with_services("web", "db")
    story.pause(*saved)
    story.resume()
    story.starts("2", containers=2)
    assert story.agent("2", "db").runs().data == "files of db"
    assert story.job.state == "resuming"
    assert story.agent("2", "web").runs().data == "files of web"
    assert story.job.state == "running"


@pytest.mark.parametrize("named", [False, True])
def test_each_pod_is_launched_again_and_no_archive_is_restored_twice(named):
    story, *saved = with_pods("a", "b", named=named, launch=LAUNCH)
    story.pause(*saved)
    story.resume()
    names = story.job.resume.launches
    story.starts("c", "d")
    came = [story.agent(pod, name or None).runs() for pod, name in zip("cd", names, strict=True)]
    assert sorted(agent.data for agent in came) == ["files of a", "files of b"]
    assert story.job.state == "running"


def test_stopped_pods_get_their_own_files_in_whatever_order_they_boot():
    story, *saved = with_pods("a", "b", disk=True)
    story.pause(*saved)
    story.resume()
    story.starts("a", "b")
    assert [story.agent(pod).runs().data for pod in "ba"] == ["files of b", "files of a"]


def test_a_replacement_waits_until_it_is_known_which_pod_it_replaces():
    story, *saved = with_pods("a", "b")
    story.snapshot(*saved)
    replacement = story.agent("c").reports("booting")
    assert (replacement.orders.hold, replacement.restore) == (True, None)
    story.sees(story.shown("b", "ended"), story.shown("c"))
    assert replacement.runs().data == "files of b"


@pytest.mark.parametrize(("was", "now"), [(None, "app"), ("app", None)])
def test_a_sole_member_keeps_its_files_when_it_gains_or_loses_a_name(was, now):
    story, agent = with_services(was)
    story.pause(agent)
    story.resume()
    story.starts("2")
    assert story.agent("2", now).runs().data == agent.data
    assert story.job.state == "running"


def test_a_replacement_beside_a_silent_sole_pod_takes_over_its_files():
    story, a = with_pods("a")
    story.snapshot(a)
    story.wait(HOUR)
    story.starts("b")
    b = story.agent("b").runs()
    story.ends("a")
    story.pause(b.reports("running"))
    assert (b.data, story.job.snapshots.kept[-1].members) == ("files of a", {"main": "b"})


def test_a_replacement_beside_a_silent_pod_does_not_get_a_healthy_pods_files():
    story, a, b = with_pods("a", "b")
    story.snapshot(a, b)
    story.wait(HOUR)
    a.reports("running")
    story.starts("c")
    assert story.agent("c").runs().data != "files of a"


@pytest.mark.parametrize(
    "named",
    [
        True,
        False,
    ],
)
def test_a_lost_pod_gets_its_own_files_after_the_rest_was_saved_without_it(named):
    story, a, b = with_pods("a", "b", named=named)
    story.snapshot(a, b)
    story.ends("b")
    story.snapshot(a)
    story.starts("c")
    assert story.agent("c", "b" if named else None).runs().data == "files of b"


def test_a_replacement_whose_newer_agent_has_a_name_gets_the_files_of_the_only_member():
    story, first = with_services(None)
    story.snapshot(first)
    story.starts("2")
    first.reports("running")
    assert story.agent("2", "db").runs().data == first.data
