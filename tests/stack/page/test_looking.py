"""Reading the status page in Chromium: freshness, views, search and layout."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from leaseguard.api.page import of_one_look
from leaseguard.model.documents import Status
from leaseguard.passes.check import check
from leaseguard.runtime.config_file import build_config
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE, START, new_world
from tests.stack.page import fleets
from tests.stack.page.visitor import DESKTOP, PHONE, STALE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("trouble", [{"drop": True}, {"answer": Response(503)}])
def test_a_failed_refresh_ends_the_green_and_a_good_one_brings_it_back(world, owner, trouble):
    world.passes()
    owner.signs_in().sees("All is well")
    owner.gateway.faults.append(Fault("/v1/page", **trouble))
    owner.waits(MINUTE)
    owner.sees(STALE)
    expect(owner.page.get_by_role("alert")).to_contain_text("tries again")
    expect(owner.page.get_by_text("All is well")).to_be_hidden()
    owner.gateway.faults.clear()
    owner.presses("Try again")
    owner.sees("All is well")


def test_a_page_left_open_goes_stale_while_its_refresh_hangs(world, owner):
    world.passes()
    owner.page.clock.set_system_time(START + timedelta(hours=3))  # This device's clock is wrong.
    owner.signs_in().sees("All is well")
    owner.page.route("**/v1/page/**", lambda _: None)
    owner.page.clock.fast_forward(6 * MINUTE * 1000)
    owner.sees(STALE)
    expect(owner.page.locator("#accounts time").first).to_have_text("6 min ago")
    assert owner.page.title().startswith(STALE)


def test_a_saved_file_is_green_only_while_it_can_tell_that_it_is_fresh(
    world, browser, owner, tmp_path
):
    world.passes()
    saved = tmp_path / "status.html"
    saved.write_text(of_one_look(Status.model_validate(world.status())), encoding="utf-8")
    for later, headline in [(3 * DAY, STALE), (-HOUR, STALE), (MINUTE, "All is well")]:
        owner.page.clock.set_system_time(START + timedelta(seconds=later))
        owner.page.goto(saved.as_uri())
        owner.sees(headline)

    # This saves the page as a browser would, while it is green.
    saved.write_text(owner.page.content(), encoding="utf-8")
    with browser.new_context(java_script_enabled=False) as context:
        scriptless = context.new_page()
        scriptless.goto(saved.as_uri())
        expect(scriptless.locator("h1:visible")).to_have_text(STALE)


def test_a_countdown_runs_between_refreshes_and_the_stop_shows_soon_after(world, owner):
    world.batch(cap="20")
    world.pod()
    world.run(24 * MINUTE + 10)
    owner.signs_in().sees("near its limit")
    expect(owner.page.locator("#verdict .stakes")).to_contain_text(re.compile(r"4\d s left"))
    owner.waits(25)
    expect(owner.page.locator("#verdict .stakes")).to_contain_text(re.compile(r"[12]\d s left"))
    owner.waits(25)
    owner.sees("has ended at its limit")


def test_a_job_has_a_view_of_its_own_in_local_time_and_back_and_reload_work(world, owner):
    scene = fleets.saved_service(world, cap_usd="10", limit_wins=True)
    world.run(10 * MINUTE)
    page, pod = owner.signs_in().page, scene.agents[0].rental
    page.locator("#foremost").get_by_text(pod).click()
    owner.sees("is running")
    page.get_by_role("link", name="job app").click()
    for _ in ("first", "reloaded"):
        owner.sees("Job app is running")
        expect(page.locator("#spend")).to_contain_text("$0.18 of $10.00")
        expect(page.locator("#at-stake")).to_contain_text("erases all its files")
        expect(page.locator("#snapshots")).to_contain_text("A restore starts from this one")
        expect(page.locator("#history")).to_contain_text("12 Jan, 10:00")
        expect(page.locator("#next")).to_contain_text(re.compile(r"12 Jan, 19:\d\d"))
        assert len(page.locator("polyline.spent").get_attribute("points").split()) > 1
        assert "UTC" not in page.locator("main").inner_text()
        page.reload()
    page.go_back()
    owner.sees("Pod")
    page.go_back()
    owner.sees("All is well")

    page.goto(f"{owner.gateway.api}/?job=nobody")
    expect(page.get_by_role("alert")).to_contain_text("knows no job nobody")
    page.get_by_role("link", name="Now").click()
    owner.sees("All is well")


def test_anything_is_found_among_ten_thousand_rentals(world, owner):
    world.cleanup.enter_context(world.deployment.with_variables(PASS_MEMORY=512))
    fleets.crowd(world, 10_000)
    world.batch("long-done")
    world.call("POST", "/jobs/long-done/finish")
    page = owner.signs_in("?view=find").page
    expect(page.locator("#matches")).to_have_text("10,125 in all.")
    expect(owner.searches("LONG-d")).to_have_text([re.compile("Job long-done has finished")])
    expect(owner.searches("scene-042").first).to_contain_text("Job scene-042")
    expect(owner.searches("show=show-1")).to_have_count(20)
    rows = owner.searches("")
    page.get_by_label("State").select_option("urgent")
    expect(rows).to_have_count(len([each for each in world.findings() if each["urgent"]]))
    page.get_by_label("State").select_option("")
    page.get_by_label("What").select_option("rentals")
    expect(rows.first).to_contain_text("forgotten-8xh100")
    owner.searches("frame-09935").click()
    owner.sees("Pod frame-09935 is running")
    page.go_back()
    expect(rows).to_have_text([re.compile("frame-09935")])


def test_an_ended_rental_is_found_by_its_id_and_missing_rows_are_admitted(world, owner):
    pod = world.runpod.create_pod(name="gone")
    world.passes()
    world.runpod.terminate_pod(pod)
    world.run(2 * MINUTE)
    owner.gateway.faults.append(Fault("/rows/jobs", Response(503)))
    owner.signs_in("?view=find").searches(pod)
    expect(owner.page.locator("#matches")).to_contain_text("Some rows are missing")
    owner.page.get_by_role("link", name="ended rental").click()
    owner.sees("Pod gone has ended")


def test_one_look_holds_every_row_and_offers_only_what_needs_no_stack(world, owner, tmp_path):
    for number in range(301):
        world.runpod.create_pod(name=f"frame-{number}", cost="0.01", age_seconds=HOUR)
    secret = lambda reference: world.secrets[reference.removeprefix("env:")]  # noqa: E731
    looked = check(build_config(world.settings), {"render": frozenset()}, secret)
    saved = tmp_path / "check.html"
    saved.write_text(of_one_look(looked), encoding="utf-8")
    owner.page.goto(saved.as_uri())
    expect(owner.page.locator("#matches")).to_have_text("602 in all.")
    expect(owner.searches("frame-300")).to_have_count(2)
    assert not re.search(r"leaseguard [a-z]", owner.page.locator("main").inner_text())
    assert owner.page.locator("[data-act], a[href^='?']:visible").count() == 0


def test_names_stay_text(world, owner):
    name = "<img src=x> `rm` {{7*7}} </main> '\"&"
    pod = world.runpod.create_pod(name=name, status="EXITED", volume=10)
    world.passes()
    world.call("PUT", "/hold", {"on": True, "note": name})
    page = owner.signs_in().page
    for part in ("#verdict", "#troubles", "#foremost"):
        expect(page.locator(part)).to_contain_text(name)
    owner.presses("Close and erase")
    owner.is_asked(name)
    for address in ("?view=find", f"?rental={pod}"):
        page.goto(f"{owner.gateway.api}/{address}")
        expect(page.locator("main")).to_contain_text(name)
        assert page.locator("img").count() == 0


def test_the_local_stack_serves_it(deployment, browser):
    with (
        new_world(deployment, start=datetime.now(UTC), in_memory=False) as world,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(world.call("POST", "/sign-ins")["url"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("h1:visible")).to_have_text("Not everything is known")


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("three", fleets.three_rentals),
        ("busy", fleets.busy_fortnight),
        ("crowd", lambda world: fleets.crowd(world, 3000)),
    ],
    ids=["three", "busy", "crowd"],
)
def test_each_view_fits_a_phone_and_the_first_is_light(world, owner, tmp_path, name, build):
    build(world)
    answers, page = [], owner.page
    page.on("response", lambda answer: answers.append(answer))
    owner.signs_in()
    expect(page.locator("#accounts tfoot")).to_contain_text("$")
    assert sum(len(answer.body()) for answer in answers) < 100_000
    for first in page.locator("#verdict :is(h1, .stakes, .remedy button)").all()[:3]:
        expect(first).to_be_in_viewport(ratio=1)

    job = world.call("GET", "/jobs")["jobs"][-1]["id"]
    views = {"now": "", "job": f"job={job}", "find": "view=find", "spend": "view=spend"}
    for view, query in views.items():
        page.goto(f"{owner.gateway.api}/?{query}")
        expect(page.locator("main .card").first).to_be_visible()
        expect(page.get_by_text("still loading")).to_be_hidden()
        for size, scheme in [(PHONE, "light"), (PHONE, "dark"), (DESKTOP, "light")]:
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            assert owner.fits()
            assert owner.faintest_contrast() >= 4.5
            page.screenshot(path=tmp_path / f"{name}-{view}-{size['width']}-{scheme}.png")
