"""The status page's buttons in Chromium. The simulators show what each has done."""

import re

import pytest
from playwright.sync_api import expect

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE
from tests.stack.page import fleets

pytestmark = pytest.mark.slow


def near_its_cap(world):
    world.batch()
    pod = world.pod(age_seconds=55 * MINUTE)
    world.passes()
    world.run(2 * MINUTE)
    return pod


def changes(owner):
    return [str(each) for each in owner.gateway.requests if each.method != "GET"]


def test_from_an_alert_to_the_fix_in_two_taps(world, owner):
    owner.page.goto(owner.link())
    owner.presses("Sign in")
    owner.sees("Not everything is known")
    with owner.gateway.lock:
        pod = fleets.stopped_at_its_cap(world)
        world.run(10)
    (link,) = re.findall(r"^Open: (.*)", world.emails("budget exceeded")[0].body, flags=re.M)

    owner.page.goto(owner.on_gateway(link))
    expect(owner.button("Raise cap to $30 and resume")).to_be_in_viewport()
    owner.presses("Raise cap to $30 and resume")
    owner.is_told("is resuming", "busy")
    owner.waits(90)
    owner.is_told("Job render-1 has a cap of $30.00. Job render-1 is running")
    owner.sees("Job render-1 is running")
    assert world.runpod.is_billing(pod)


def test_a_double_tap_changes_nothing(world, owner):
    near_its_cap(world)
    owner.signs_in("?job=render-1").button("Raise cap to $75").dblclick(delay=100)
    owner.is_told("has a cap of $75.00")
    expect(owner.page.locator(".trouble")).to_have_count(0)
    assert (world.job()["cap_usd"], len(changes(owner))) == ("75.00", 1)


def test_of_two_people_the_later_cannot_undo_the_earlier(world, visitors):
    near_its_cap(world)
    first, second, third = (visitors().signs_in("?job=render-1") for _ in range(3))
    for each in (first, second, third):
        each.sees("is running")
    first.presses("Raise cap to $75")
    second.page.get_by_label("New cap").fill(" $200 ")
    first.is_told("has a cap of $75.00")
    second.page.keyboard.press("Enter")
    second.is_told("has a cap of $200.00")
    third.presses("Raise cap to $75")
    third.is_told("has a cap of $200.00, so $75.00 would be less", "urgent")
    expect(third.page.locator("#spend")).to_contain_text("of $200.00")
    assert world.job()["cap_usd"] == "200.00"


def test_only_a_figure_that_was_typed_is_sent_and_only_once(world, owner):
    near_its_cap(world)
    page = owner.signs_in("?job=render-1").page
    cap, runtime = page.get_by_label("New cap"), page.get_by_label("New runtime")
    for mistyped in ("75,5", "none", ""):
        cap.fill(mistyped)
        page.keyboard.press("Enter")
    runtime.fill("24h")
    cap.fill("40")
    page.keyboard.press("Enter")
    owner.is_told("$40.00 would be less", "urgent")
    expect(cap).to_have_value("40")
    expect(page.locator("#controls [aria-disabled]")).to_have_count(0)
    cap.fill("110")
    page.keyboard.press("Enter")
    expect(page.locator("#spend")).to_contain_text("of $110.00")
    page.keyboard.press("Enter")
    owner.waits(MINUTE)
    owner.presses("Extend")
    owner.is_told("has a runtime of 24h")
    assert (world.job()["cap_usd"], len(changes(owner))) == ("110.00", 3)


def test_a_raise_that_comes_too_late_says_that_the_job_is_down(world, owner):
    near_its_cap(world)
    owner.signs_in("?job=render-1").sees("is running")
    with owner.gateway.lock:
        world.run(10 * MINUTE)
    owner.presses("Raise cap to $75")
    owner.is_told("has a cap of $75.00. It is not running", "warning")


def test_what_erases_data_names_it_and_asks_first(world, owner):
    pod = fleets.stopped_at_its_cap(world)
    owner.signs_in(f"?account=render&rental={pod}").button("Close and erase").dblclick()
    owner.is_asked("shot-0420", "erases all its files, its volume disk included", "no snapshot")
    owner.page.keyboard.press("Enter")  # The focus is on Cancel.
    expect(owner.button("Close and erase")).to_be_enabled()
    assert (changes(owner), world.runpod.pod_ids()) == ([], [pod])

    owner.presses("Close and erase")
    owner.is_asked("shot-0420")
    owner.agrees()
    owner.is_told("Waiting until the provider shows", "busy")
    owner.waits(30)
    owner.is_told(f"render/{pod} is closed")
    assert world.runpod.pod_ids() == []


def test_it_asks_again_if_somebody_else_has_started_the_pod_meanwhile(world, owner):
    pod = fleets.stopped_at_its_cap(world)
    owner.signs_in("?job=render-1").presses("Close and erase")
    owner.is_asked("shot-0420")
    world.runpod.start_pod(pod)  # No pass has seen this.
    owner.agrees()
    owner.is_asked("This has changed while you were reading", "It is running now")
    owner.page.evaluate("history.pushState(null, '', '?'), history.back()")
    expect(owner.page.get_by_role("dialog")).to_be_hidden()
    assert (changes(owner), world.runpod.is_billing(pod)) == ([], True)


def test_a_snapshot_a_pause_and_a_resume_show_their_true_results(world, owner):
    scene = fleets.saved_service(world, pod={"volume": 10})
    agent = scene.agents[0]
    owner.signs_in("?job=app").presses("Take a snapshot")
    owner.is_told("is taking a snapshot", "busy")
    owner.waits(30)
    owner.is_told(f"Snapshot {world.job('app')['snapshot']} of job app is verified")

    for flaw, tone, result in [
        ("fails", "urgent", "still runs and bills"),
        (None, "well", "is paused"),
    ]:
        agent.flaw = flaw
        owner.presses("Pause")
        owner.is_asked("saves /data", "erases its container disk")
        owner.agrees()
        owner.is_told("is being paused", "busy")
        owner.waits(40)
        owner.is_told(result, tone)
        assert world.runpod.is_billing(agent.rental) == bool(flaw)

    owner.presses("Resume")
    owner.is_told("is resuming", "busy")
    owner.waits(90)
    owner.is_told("Job app is running")


def test_an_orphan_is_snoozed_and_protected_by_keyboard_alone(world, owner):
    world.batch()
    world.pod(cost="1")
    world.runpod.create_pod(name="scratch", age_seconds=HOUR)
    world.passes()
    owner.signs_in().sees("Pod scratch bills")
    for control, result in [("Snooze", "reminders stop"), ("Protect", "protected from the rules")]:
        owner.tabs_to(control)
        owner.page.keyboard.press("Enter")
        owner.is_told(result)
        expect(owner.button(control)).to_be_hidden()
    owner.sees("All is well")
    assert [each["protected"] for each in world.status()["rentals"]] == [None, "ours"]


def test_the_hold_asks_both_ways_and_names_what_lifting_it_ends(world, owner):
    pod = near_its_cap(world)
    owner.signs_in().presses("Put the guard on hold")
    owner.is_asked("No limit is kept")
    owner.agrees()
    owner.sees("On hold")
    owner.waits(10 * MINUTE)
    assert world.runpod.is_billing(pod)
    owner.presses("Lift the hold")
    owner.is_asked(pod, "erases all its files")
    owner.agrees()
    owner.is_told("The hold is off")


def test_a_slow_call_shows_progress_and_a_lost_answer_claims_nothing(world, owner):
    near_its_cap(world)
    held = []
    owner.signs_in().page.route("**/v1/jobs/*", lambda call: held.append(call), times=1)
    owner.presses("Raise cap")
    owner.is_told("Raise cap to $75…", "busy")
    expect(owner.button("Raise cap")).to_be_disabled()
    owner.gateway.faults.append(Fault("PATCH ", Response(504), after_effect=True))
    held[0].continue_()
    owner.is_told("may or may not have been done", "urgent")
    owner.sees("All is well")


def test_a_close_that_the_provider_refuses_is_not_called_done(world, owner):
    pod = world.runpod.create_pod(name="scratch")
    world.passes()
    world.runpod.faults.append(Fault("^(POST|DELETE) ", Response(500)))
    owner.signs_in(f"?rental={pod}").presses("Close")
    owner.is_asked("It is running now")
    owner.agrees()
    owner.is_told("Waiting", "busy")
    owner.gateway.faults.append(Fault("/outcome", Response(503), times=1))
    owner.is_told("Still trying to learn the result", "busy")
    owner.waits(5 * MINUTE)
    owner.is_told("should be closed, but", "urgent")


def test_a_read_token_sees_no_buttons_and_learns_why(world, owner):
    near_its_cap(world)
    token = world.call("POST", "/tokens", {"name": "wall", "scope": "read"})["token"]
    owner.signs_in(token=token)
    for address in ("", "?job=render-1"):
        owner.page.goto(f"{owner.gateway.api}/{address}")
        expect(owner.page.locator("main")).to_contain_text("this token can only read")
        expect(owner.page.get_by_role("button")).to_have_count(0)


def test_the_owners_command_is_copied_whole_and_a_refresh_keeps_a_selection(world, owner):
    world.configure(agents={"signer": None})
    world.akash.deploy(deposit=600_000)
    world.passes()
    (step,) = world.findings("low_runway")[0]["remedies"][0]["steps"]
    page = owner.signs_in().page
    owner.presses("Copy")
    expect(owner.button("Copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == step["command"]

    page.locator(".command code").click()
    with page.expect_response("**/page/view?"):
        owner.waits(MINUTE)
    page.wait_for_timeout(100)
    assert page.evaluate("getSelection().toString()").strip() == step["command"]
