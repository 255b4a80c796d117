"""Work that the first release left in progress must finish, with that release's agent.

The samples were recorded from that release's own rules, each with the time at which it was stored.
"""

import json
from datetime import datetime
from pathlib import Path

import pytest

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import admission, resumes
from leaseguard.jobs.rules.saving import snapshots
from leaseguard.model.job import Job
from leaseguard.model.times import HOUR, MINUTE, SECOND
from leaseguard.store import layout
from tests.rules.story import START, Story

LINES = (Path(__file__).parent / "1" / "under-way.jsonl").read_text().splitlines()
SAMPLES = {sample["name"]: sample for sample in map(json.loads, LINES)}
LEASE = "28400000"


def upgraded(name):
    sample = SAMPLES[name]
    return Story(layout.from_item(Job, sample["item"]), datetime.fromisoformat(sample["at"]))


def still_running(story, pod, age=None):
    return story.agent(pod, released=True, boot=f"boot-{pod}", age=age or story.now - START)


def boots(story, pod):
    return story.agent(pod, released=True).runs()


def result(story):
    sent = {"parts": 1, "bytes": 329, "files": 1, "checksum": "old files"}
    return {"id": story.job.pending_snapshot.id, "state": "uploaded"} | sent


def runs_well(story):
    return (story.job.state, story.step, story.findings) == ("running", "done", {})


@pytest.mark.parametrize("name", SAMPLES)
def test_the_upgrade_alone_closes_nothing_more_and_alerts_nobody(name):
    story = upgraded(name)
    before = story.job.state, story.closing
    story.do(snapshots.check)
    story.do(resumes.check)
    story.commit_to_close()
    is_due = name in ("agent-holding", "hook-holding")
    assert (story.job.state, story.closing) == (("closing", ["a"]) if is_due else before)
    assert all(event.alert == "none" for event in story.job.unsaved)


def test_a_hook_that_was_saving_is_polled_and_the_pause_ends():
    story = upgraded("hook-saving")
    assert (story.step, story.job.pending_snapshot.hook_started) == ("pending", True)
    story.hook_saves()
    story.close()
    assert (story.job.state, story.job.snapshots.closed_over) == (
        "paused",
        story.job.snapshots.kept[0].id,
    )


def test_a_hook_must_confirm_an_earlier_freeze_again_after_a_while():
    story = upgraded("hook-holding")
    story.wait(30 * SECOND)
    assert story.step == "pending"
    story.hook_saves()
    story.close()
    assert story.job.state == "paused"
    assert [each.archives[0].reference for each in story.job.snapshots.kept] == ["backup-1"]


def test_a_hook_that_was_not_yet_told_to_let_go_is_told():
    story = upgraded("hook-unreleased")
    assert story.step == "release"
    story.store(snapshots.released(story.job, story.job.snapshots.unreleased, story.now))
    assert story.step == "done"


@pytest.mark.parametrize(
    ("name", "step", "pod", "asked"),
    [
        ("hook-resume-unsent", "launch", "b", False),
        ("hook-resume-sent", "confirm", "b", False),
        ("hook-resume-unasked", "restore", "b", False),
        ("hook-resume-asked", "restore", "b", True),
        ("hook-starting-saved-pod", "confirm", "a", False),
    ],
)
def test_a_resume_launches_once_and_starts_its_hooks_restore_once(name, step, pod, asked):
    story = upgraded(name)
    assert story.step == step
    story.launch()
    story.starts(pod)
    restore, resume = story.job.snapshots.hook_restore, story.job.resume
    assert (story.step, resume.sent) == ("restore", 1)
    assert (restore.id, restore.rentals, restore.asked) == (resume.id, (pod,), asked)
    assert restore.snapshot == story.job.snapshots.kept[0].id
    story.hook_answers("done")
    assert runs_well(story)


def test_a_paused_job_is_restored_by_its_hook_without_a_resume():
    story = upgraded("hook-paused")
    story.starts("b")
    assert story.step == "restore"
    story.hook_answers("done")
    assert runs_well(story)


def test_a_hook_does_not_write_over_a_stopped_pod_with_unsaved_work():
    story = upgraded("hook-starting-unsaved-pod")
    story.starts("a")
    assert runs_well(story)
    assert story.told("restored") == []


def test_a_resume_that_had_failed_goes_back_to_rest():
    story = upgraded("hook-resume-failed")
    story.close()
    assert (story.job.state, story.job.billing, story.job.snapshots.hook_restore) == (
        "paused",
        (),
        None,
    )


def pauses_and_comes_back(story):
    story.close()
    assert story.job.state == "paused"
    story.resume()
    story.starts("b")
    agent = boots(story, "b")
    assert runs_well(story)
    return agent.data


def test_a_snapshot_that_had_not_begun_is_ordered():
    story = upgraded("agent-not-begun")
    attempt = story.job.pending_snapshot.id
    assert story.begin() == attempt
    story.save(still_running(story, "a"))
    assert pauses_and_comes_back(story) == "files of a"


@pytest.mark.parametrize("name", ["agent-uploading", "agent-uploaded", "agent-holding"])
def test_an_upload_goes_on_under_the_same_order(name):
    story = upgraded(name)
    story.wait(30 * SECOND)
    agent, done = still_running(story, "a"), result(story)
    assert story.step == "pending"
    agent.reports("held", snapshot=done)
    assert (agent.orders.hold, agent.orders.snapshot.id, agent.restore) == (True, done["id"], None)
    assert story.job.pending_snapshot.saves[0].upload_id == "upload-1"
    story.verify()
    agent.reports("held")
    assert pauses_and_comes_back(story) == "old files"


@pytest.mark.parametrize("name", ["agent-uploading", "agent-uploaded", "agent-holding"])
def test_a_restart_across_the_upgrade_still_spoils_the_pause(name):
    story = upgraded(name)
    story.agent("a", released=True).reports("booting")
    assert story.job.state == "running"
    assert "restarted" in story.job.snapshots.failure.error


def test_a_workload_stays_frozen_while_its_pod_is_closed():
    story = upgraded("agent-closing")
    assert still_running(story, "a").reports("held").orders.hold
    assert pauses_and_comes_back(story) == "old files"


def test_a_resume_by_the_owner_waits_for_the_deploy_and_its_restore():
    story = upgraded("agent-resume-by-owner")
    assert (story.step, resumes.awaits_deploy(story.job)) == ("confirm", True)
    story.starts("b")
    assert story.job.state == "resuming"
    agent = boots(story, "b")
    assert (agent.data, agent.restored.mode) == ("old files", "replace")
    assert runs_well(story)


def test_a_pod_that_was_restored_before_any_pass_saw_it_ends_the_resume():
    story = upgraded("agent-restored-unseen")
    story.starts("b")
    assert runs_well(story)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("agent-starting-saved-pod", "replace"), ("agent-starting-unsaved-pod", "fill")],
)
def test_a_stopped_pod_is_started_and_only_saved_work_is_replaced(name, mode):
    story = upgraded(name)
    assert (story.step, story.job.resume.pods) == ("launch", ("a",))
    story.launch()
    story.starts("a")
    agent = boots(story, "a")
    assert (agent.data, agent.restored.mode, agent.restored.paths) == (
        "old files",
        mode,
        ("/data",),
    )
    assert runs_well(story)


def test_an_old_restore_raises_no_alert():
    story = upgraded("agent-resumed")
    agent = still_running(story, "b", age=HOUR + 5 * SECOND)
    agent.reports("running", restore={"id": story.job.snapshots.kept[0].id, "state": "restored"})
    assert (story.job.unsaved, agent.orders.hold, agent.restore) == ((), False, None)
    story.pause(agent)
    assert (story.job.state, story.job.snapshots.kept[-1].archives[0].flaw) == ("paused", None)


@pytest.mark.parametrize("by_resume", [True, False])
def test_a_lost_job_comes_back_on_its_snapshot_and_is_told_its_age(by_resume):
    story = upgraded("lost-with-snapshot")
    if by_resume:
        story.resume()
    story.starts("b")
    assert boots(story, "b").data == "old files"
    assert runs_well(story)
    (notice,) = story.told("restored")
    assert (notice.alert, "1 hour old" in notice.message) == ("normal", True)


def test_a_service_with_a_tenant_still_ends_at_its_cap():
    story = upgraded("capped-service-with-tenant")
    assert limits.at_limit(story.job) == "erase"
    story.wait(80 * SECOND)
    story.close()
    assert (story.job.state, story.job.rental(LEASE).state) == ("budget_exceeded", "ended")


def test_a_service_with_a_tenant_can_still_be_registered_again_and_amended():
    story = upgraded("capped-service-with-tenant")
    assert admission.news_in_repeat(story.job, story.job.admission.registration).named == ()
    story.amend(cap_usd=100)
    assert story.step == "done"


def test_a_service_without_a_tenant_now_pages_though_its_timer_was_set():
    story = upgraded("capped-service-without-tenant")
    story.now += 5 * MINUTE
    story.commit_to_close()
    assert (story.job.state, story.step, limits.at_limit(story.job)) == ("running", "done", "page")
    assert story.findings["over_limit"].urgent


def test_a_batch_on_an_older_pod_runs_on_to_its_cap_though_its_timer_was_set():
    story = upgraded("batch-on-older-pod")
    story.now += 5 * MINUTE
    story.commit_to_close()
    assert runs_well(story)
    story.wait(START + 7 * HOUR - story.now)
    story.close()
    assert str(story.job.stops.stopped_by) == "ticker (cap)"


@pytest.mark.parametrize(
    ("name", "hours"), [("batch-on-own-pod", 4), ("batch-with-given-runtime", 1)]
)
def test_any_other_runtime_holds(name, hours):
    story = upgraded(name)
    assert story.ask(limits.plan).limit_at == START + hours * HOUR
    story.wait(START + hours * HOUR - story.now)
    story.close()
    assert str(story.job.stops.stopped_by) == "ticker (runtime)"


def test_a_stopped_pod_that_was_launched_for_its_batch_keeps_the_default_runtime():
    story = upgraded("batch-with-own-pod-stopped")
    story.starts("a")
    assert story.job.runtime_of(story.job.rental("a")) == 4 * HOUR


def test_a_stopped_pod_that_is_older_than_its_batch_is_spared_the_default_runtime():
    story = upgraded("batch-starting-older-pod")
    story.launch()
    story.starts("a")
    assert (story.job.state, story.ask(limits.plan).limit) == ("running", "cap")


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("batch-with-volume-and-unknown-pod", ["volume", None]), ("batch-queued", ["queued_pod"])],
)
def test_a_rental_of_another_kind_is_not_taken_for_a_pod(name, kinds):
    assert [rental.kind for rental in upgraded(name).job.rentals] == kinds


@pytest.mark.parametrize("is_heard_first", [True, False])
def test_both_pods_of_a_job_are_now_saved_at_its_cap_and_restored(is_heard_first):
    story = upgraded("two-pods")
    pods = [still_running(story, pod) for pod in "ab"]
    if is_heard_first:
        assert not any(agent.reports("running").orders.hold for agent in pods)
    story.wait(START + 55 * MINUTE - story.now)
    story.begin()
    for agent in pods:
        agent.reports("running")
    story.verify()
    story.save(*pods)
    story.close()
    assert (story.job.state, story.job.snapshots.closed_over) == (
        "budget_exceeded",
        story.job.snapshots.kept[0].id,
    )
    story.amend(cap_usd=500)
    story.resume()
    story.starts("c", "d")
    assert {boots(story, pod).data for pod in "cd"} == {"files of a", "files of b"}
    assert runs_well(story)
