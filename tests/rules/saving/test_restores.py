"""A workload starts on its saved state, and a restore never overwrites unsaved work."""

import pytest

from leaseguard.jobs.rules import resumes
from leaseguard.model.errors import NotFound, Refused
from leaseguard.model.times import DAY, HOUR, MINUTE
from leaseguard.snapshots.rules import archives, members
from tests.rules.story import HOOK, LAUNCH, service, with_pods, with_services


def lost(**asked):
    story, agent = with_pods("a", **asked)
    story.snapshot(agent)
    story.wait(10 * DAY)
    story.ends("a")
    return story


def paused(**asked):
    story, agent = with_pods("a", **asked)
    story.pause(agent)
    story.wait(HOUR)
    return story


def fails_to_restore(agent):
    order = agent.reports("booting").restore
    agent.reports("restoring", restore={"id": order.id, "state": "failed", "error": "no space"})


def would_be_replaced(agent):
    order = agent.reports("booting").restore
    return order is not None and order.mode == "replace"


@pytest.mark.parametrize("by_resume", [True, False])
@pytest.mark.parametrize(("rest", "alert"), [(paused, "none"), (lost, "normal")])
def test_a_new_pod_is_restored_however_it_came_and_only_a_loss_alerts(rest, alert, by_resume):
    story = rest()
    if by_resume:
        story.resume()
    story.starts("b")
    agent = story.agent("b").runs()
    assert (agent.data, agent.restored.mode) == ("files of a", "replace")
    assert (story.job.state, story.findings) == ("running", {})
    assert [event.alert for event in story.told("restored")] == [alert]


def test_a_loss_and_its_restore_each_give_the_snapshots_age():
    story = lost()
    story.starts("b")
    story.agent("b").runs()
    assert "10 days old" in story.told("lost")[0].message
    assert "10 days old" in story.told("restored")[0].message


def test_a_loss_and_a_new_start_each_say_that_there_is_no_snapshot():
    story, _ = with_pods("a")
    story.wait(HOUR)
    story.ends("a")
    story.starts("b")
    assert "no snapshot" in story.told("lost")[0].message
    assert "no snapshot" in story.told("running")[-1].message


def test_a_restart_fills_in_what_was_wiped_and_a_crash_loop_alerts_once():
    story, agent = with_pods("a")
    story.snapshot(agent)
    for _ in range(3):
        story.wait(MINUTE)
        assert story.agent("a").runs().restored.mode == "fill"
    assert [event.alert for event in story.told("restored")] == ["normal", "none", "none"]


def test_a_restart_that_lost_nothing_raises_no_alert():
    story, agent = with_pods("a")
    attempt = story.snapshot(agent)
    story.agent("a").reports("running", restore={"id": attempt, "state": "restored", "written": []})
    assert (story.told("restored"), story.findings) == ([], {})


def test_a_restart_that_wipes_a_job_with_no_snapshot_is_told():
    story, _ = with_pods("a")
    story.agent("a", empty_at_start=["/data"]).runs()
    assert [event.alert for event in story.told("started_empty")] == ["normal"]


def test_a_service_that_is_renamed_on_a_live_lease_is_told_to_start_without_its_files():
    story, web, db = with_services("web", "db")
    story.snapshot(web, db)
    story.agent("1", "postgres", empty_at_start=["/data"]).runs()
    (told,) = story.told("started_empty")
    assert (told.alert, "member web or db under a new name" in told.message) == ("normal", True)
    assert story.agent("1", "db", empty_at_start=["/data"]).runs().data == db.data


def test_a_pod_that_was_paused_is_restored_whole_each_time():
    story = paused(disk=True)
    orders = []
    for _ in range(2):
        story.resume(snapshot=story.job.snapshots.kept[0].id)
        story.starts("a")
        agent = story.agent("a").runs()
        orders.append(agent.restored)
        story.pause(agent)
    assert [order.mode for order in orders] == ["replace", "replace"]
    assert orders[0].id != orders[1].id


def stopped_with_unsaved_work(has_agent=True):
    story = lost()
    story.starts("b", has_disk=True)
    if has_agent:
        story.agent("b").runs()
    story.wait(DAY)
    story.stops("b")
    return story


@pytest.mark.parametrize("start", ["resume", "collect"])
def test_unsaved_work_on_a_stopped_pod_is_not_replaced(start):
    story = stopped_with_unsaved_work()
    getattr(story, start)()
    story.starts("b")
    assert not would_be_replaced(story.agent("b"))


@pytest.mark.parametrize("start", ["resume", "collect"])
def test_unsaved_work_is_not_replaced_when_the_pods_agent_is_first_heard(start):
    story = stopped_with_unsaved_work(has_agent=False)
    getattr(story, start)()
    story.starts("b")
    assert not would_be_replaced(story.agent("b"))


def test_unsaved_work_is_not_replaced_when_the_pods_agent_gains_a_name():
    story = stopped_with_unsaved_work()
    story.resume()
    story.starts("b")
    assert not would_be_replaced(story.agent("b", "app"))


def test_a_pod_that_has_long_run_without_its_agent_is_not_replaced():
    story = lost()
    story.starts("b")
    story.wait(HOUR)
    assert not would_be_replaced(story.agent("b"))


def test_a_network_volume_is_not_replaced():
    story = lost()
    story.starts("b", volumes=["v"])
    assert not would_be_replaced(story.agent("b"))


def test_naming_a_snapshot_over_unsaved_work_takes_discard():
    story = stopped_with_unsaved_work()
    chosen = story.job.snapshots.kept[0].id
    with pytest.raises(NotFound):
        story.resume(snapshot="other")
    with pytest.raises(Refused, match="erases any work"):
        story.resume(snapshot=chosen)
    story.resume(snapshot=chosen, discard=True)
    story.starts("b")
    assert would_be_replaced(story.agent("b"))


def test_a_restart_after_a_rollback_does_not_bring_the_rejected_files_back():
    story, agent = with_pods("a")
    good = story.snapshot(agent)
    agent.data = "corrupt"
    story.pause(agent)
    story.resume(snapshot=good)
    story.starts("b")
    assert [story.agent("b").runs().data for _ in range(2)] == ["files of a", "files of a"]


def started_empty():
    story, agent = with_pods("a")
    good = story.snapshot(agent)
    story.wait(HOUR)
    return story, story.agent("a", empty_at_start=["/data"]).reports("running"), good


def test_an_empty_start_is_urgent_and_displaces_no_good_snapshot():
    story, agent, good = started_empty()
    assert story.findings["empty_start"].urgent
    for _ in range(4):
        story.snapshot(agent)
    story.pause(agent)
    story.starts("b")
    assert story.agent("b").runs().restored.source.snapshot.id == good


def test_the_owner_may_accept_an_empty_start():
    story, agent, _ = started_empty()
    accepted = story.snapshot(agent, accept=True)
    assert (archives.restore_point(story.job).id, story.findings) == (accepted, {})


def test_a_failed_restore_outside_a_resume_is_urgent_until_it_works():
    story = lost()
    story.starts("b")
    agent = story.agent("b")
    fails_to_restore(agent)
    assert story.findings["restore_failed"].urgent
    agent.runs()
    assert story.findings == {}


@pytest.mark.parametrize("happens", [fails_to_restore, lambda agent: agent.reports("running")])
def test_a_resume_that_is_not_restored_goes_back_and_can_be_tried_again(happens):
    story = paused(launch=LAUNCH)
    story.resume()
    story.starts("b")
    happens(story.agent("b"))
    story.close()
    assert (story.job.state, story.job.billing) == ("paused", ())
    story.resume()
    story.starts("c")
    assert (story.agent("c").runs().data, story.job.state) == ("files of a", "running")


def test_a_resume_that_lacks_a_member_leaves_the_others_running_and_pages():
    story, *saved = with_services("web", "db")
    story.pause(*saved)
    story.resume()
    story.starts("2")
    web = story.agent("2", "web").runs()
    story.wait(HOUR)
    web.reports("running")
    assert (story.job.state, story.closing) == ("running", [])
    assert "member db" in story.findings["restore_failed"].summary
    for _ in range(4):
        story.snapshot(web)
    assert archives.source(story.job, "db").archive.checksum == "files of db"


def test_a_pod_that_was_restored_just_before_the_resume_is_not_erased():
    story = paused(launch=LAUNCH)
    agent = story.agent("b")
    story.wait(members.TIME_TO_BE_SEEN)
    agent.runs()
    story.resume()
    story.starts("b")
    agent.reports("running")
    story.wait(HOUR)
    story.do(resumes.check)
    assert story.closing == []


def test_a_member_that_was_never_saved_is_launched_again_or_told_missing():
    story, web, db = with_pods("web", "db", named=True, launch=LAUNCH)
    story.begin("snapshot")
    db.uploads(state="failed")
    story.save(web)
    story.ends("web", "db")
    story.resume()
    launches = story.job.resume.launches
    story.starts("c")
    agent = story.agent("c", "web").runs()
    story.wait(HOUR)
    agent.reports("running")
    assert "db" in launches or story.findings


def hooked(rest, **pod):
    story = service(snapshot=HOOK)
    story.starts("a", **pod)
    if rest == "paused":
        story.pause()
    else:
        story.snapshot()
        story.wait(HOUR)
        (story.stops if pod else story.ends)("a")
    story.wait(HOUR)
    return story


@pytest.mark.parametrize("by_resume", [True, False])
@pytest.mark.parametrize("rest", ["paused", "lost"])
def test_a_hook_restores_a_new_rental_however_it_came(rest, by_resume):
    story = hooked(rest)
    if by_resume:
        story.resume()
    story.starts("b")
    story.hook_answers("running")
    assert (story.step, story.job.snapshots.hook_restore.rentals) == ("restore", ("b",))
    story.hook_answers("done")
    assert (story.job.state, story.step, len(story.told("restored"))) == ("running", "done", 1)


def test_a_hook_restores_the_new_rental_that_a_person_names_for_a_resume():
    story = hooked("paused")
    story.resume()
    story.names("b", by_hand=True)
    assert story.step == "restore"


@pytest.mark.parametrize(("rest", "step"), [("paused", "restore"), ("lost", "done")])
def test_a_hook_writes_over_a_stopped_pod_only_if_all_of_it_was_saved(rest, step):
    story = hooked(rest, has_disk=True)
    story.resume()
    story.starts("a")
    assert story.step == step


@pytest.mark.parametrize(("answer", "after"), [("failed", MINUTE), (None, HOUR)])
def test_a_hook_that_does_not_restore_is_urgent_and_displaces_no_good_snapshot(answer, after):
    story = hooked("lost")
    good = story.job.snapshots.kept[0].id
    story.starts("b")
    story.wait(after)
    story.hook_answers(answer)
    assert story.findings["restore_failed"].urgent
    story.snapshot()
    assert archives.restore_point(story.job).id == good


def test_a_hook_does_not_write_over_a_rental_that_has_long_run_unseen():
    story = hooked("lost")
    story.starts("b", age=30 * MINUTE)
    assert (story.step, story.findings["restore_failed"].urgent) == ("done", True)


def test_a_pod_that_its_hook_failed_to_restore_does_not_pass_for_restored_at_its_next_start():
    story = hooked("lost")
    story.resume()
    story.starts("b", has_disk=True)
    story.hook_answers("failed", "no space")
    story.close()
    story.starts("b")
    assert story.step == "restore" or "restore_failed" in story.findings
