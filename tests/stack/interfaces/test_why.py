"""The explanation of a job or a rental, and whether the guard then does what it said."""

import time
from datetime import datetime

from tests.harness.world import HOUR, MINUTE


def why(world, name, **query):
    world.invoke("Notify")
    return world.call("GET", f"/why/{name}", **query)


def step(story, words):
    (found,) = [each for each in story["next"] if words in each["what"]]
    return found


def seconds_until(found):
    return datetime.fromisoformat(found["at"]).timestamp() - time.time()


def test_a_job_is_told_from_admission_to_its_stop_at_the_time_foretold(world):
    world.batch(cap="4")
    world.batch("other")
    assert seconds_until(step(why(world, "render-1"), "lost, unless")) > 0
    pod = world.pod()
    world.passes()

    world.run(seconds_until(step(why(world, "render-1"), "before its cap of $4.00")) - 2)
    assert world.runpod.is_billing(pod)
    world.run(10)
    story = why(world, "render-1")
    assert (story["job"]["state"], story["rental"]) == ("budget_exceeded", None)
    assert story["events"] == [event for event in world.events() if event["job"] == "render-1"]
    assert step(story, "`leaseguard attempt render-1`")["at"] is None
    assert why(world, pod)["next"] == [{"what": "Nothing: it has ended.", "at": None}]


def test_a_story_keeps_the_latest_events_and_never_reads_the_feed(world, monkeypatch):
    monkeypatch.setattr("leaseguard.status.why.MOST_EVENTS", 3)
    world.batch()
    for cap in range(60, 65):
        world.call("PATCH", "/jobs/render-1", {"cap_usd": cap})
    latest = world.events()[-3:]
    world.deployment.calls.clear()
    story = world.call("GET", "/why/render-1")
    assert (story["events"], story["earlier_events"]) == (latest, True)
    assert "feed#" not in repr(world.deployment.calls)


def test_an_orphan_is_told_through_its_notice_to_its_close(world):
    world.configure(render={"orphans": "close"})
    kept = [world.runpod.create_pod() for _ in range(2)]
    pod = world.runpod.create_pod()
    world.inventory("render", kept)
    world.passes()
    assert seconds_until(step(why(world, pod), "as an orphan")) == 30 * MINUTE
    assert why(world, kept[0])["next"][0]["what"].startswith("Nothing: it has no job")

    world.skip(31 * MINUTE)
    world.inventory("render", kept)
    world.run(2 * MINUTE)
    story = why(world, pod)
    assert [finding["kind"] for finding in story["findings"]] == ["orphan"]
    assert "finding.opened" in [event["type"] for event in story["events"]]
    world.skip(seconds_until(step(story, "as a leak")) - MINUTE)
    world.passes()
    assert world.runpod.is_billing(pod)
    world.run(2 * MINUTE + 10)
    assert not world.runpod.is_billing(pod)


def test_the_brake_and_protection_are_given_as_reasons(world):
    world.configure(render={"orphans": "close"})
    pods = [world.runpod.create_pod(age_seconds=HOUR) for _ in range(3)]
    world.inventory("render", [])
    world.passes()
    assert step(why(world, pods[0]), "`leaseguard release-brake render`")["at"] is None
    world.call("PUT", f"/accounts/render/rentals/{pods[0]}/protection", {"note": "the database"})
    assert why(world, pods[0])["next"][0]["what"] == "Nothing: it is protected."


def test_a_hold_and_a_stale_read_come_before_all_else(world):
    world.batch(cap="500")
    world.pod()
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    world.skip(10 * MINUTE)
    hold, stale, stop = (each["what"] for each in why(world, "render-1")["next"])
    assert "`leaseguard hold off`" in hold
    assert "based on the read of 2027-01-12 09:00 UTC" in stale
    assert "runtime of 4h" in stop


def test_a_soft_limit_a_close_and_a_resume_say_what_they_wait_for(world):
    world.service("agent-1", "render", cap_usd="100", snapshot={"paths": ["/state"]})
    pod = world.pod("agent-1")
    world.service("plain", "render")
    plain = world.pod("plain")
    world.passes()
    assert (
        0
        < seconds_until(step(why(world, pod), "it keeps running, and you are paged"))
        < 125 * MINUTE
    )
    assert why(world, "plain")["next"][0]["what"] == "Nothing: job plain has no limit."

    world.call("POST", "/jobs/plain/finish")
    assert step(why(world, "plain"), f"Keep trying to close {plain}")["at"] is None
    world.batch("lost")
    world.skip(HOUR)
    world.passes()
    world.call("POST", "/jobs/lost/resume")
    assert seconds_until(step(why(world, "lost"), "go back to lost")) == 30 * MINUTE


def test_an_escrow_is_topped_up_when_foretold_or_said_to_run_out(world):
    dseq = world.akash.deploy(deposit=18_000_000)  # That lasts 30 hours.
    world.service(rentals=[dseq])
    world.passes()
    assert round(seconds_until(step(why(world, dseq), "top_up is off")) / HOUR) == 30

    world.configure(agents={"top_up": {"below": "24h", "to": "48h"}})
    world.skip(seconds_until(step(why(world, "agent-1"), "up to 2 days of runway")) - MINUTE)
    world.passes()
    assert not world.akash.deposits(dseq)
    world.run(2 * MINUTE)
    assert len(world.akash.deposits(dseq)) == 1


def test_an_ambiguous_or_unknown_name_is_refused_with_the_fix(world):
    own, other = world.runpod.create_pod(), world.runpod.create_pod()
    world.passes()
    world.batch(own, rentals=[own])
    assert why(world, own)["job"]["id"] == own

    world.batch(other)
    refusal = world.api.get(f"/v1/why/{other}")
    assert (refusal.status_code, "give the kind" in refusal.text) == (422, True)
    assert why(world, other, kind="rental")["rental"]["id"] == other
    missing = world.api.get(f"/v1/why/{other}?account=agents")
    assert (missing.status_code, "in agents; check the id" in missing.text) == (404, True)
