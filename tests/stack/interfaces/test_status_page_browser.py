"""The status page in headless Chromium."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from leaseguard.api.page import render_standalone
from leaseguard.model.documents import Status
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.gateway import Gateway
from tests.harness.world import DAY, HOUR, MINUTE, START, new_world

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 360, "height": 740}
STALE = "This may be out of date"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH: apt install chromium"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=DESKTOP) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.clock.install(time=START)
        yield page
        assert not errors


@pytest.fixture
def gateway(world):
    with Gateway(world) as gateway:
        yield gateway


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("A token").fill(token)
    page.keyboard.press("Enter")


def read_token(world):
    return world.call("POST", "/tokens", {"name": "wall screen", "scope": "read"})


def says(page, headline):
    expect(page.locator("h1:visible")).to_have_text(headline, timeout=30_000)


def test_the_token_is_in_no_url_and_a_revoked_one_takes_the_figures_away(world, gateway, page):
    world.passes()
    issued, urls = read_token(world), []
    page.on("request", lambda request: urls.append(request.url))
    sign_in(page, gateway.api, "lg_wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
    sign_in(page, gateway.api + "/", issued["token"])
    says(page, "All is well")
    page.reload()
    says(page, "All is well")
    assert set(urls) == {gateway.api, f"{gateway.api}/", f"{gateway.api}/v1/page"}
    assert issued["token"] not in page.content()

    world.call("DELETE", f"/tokens/{issued['id']}")
    page.clock.run_for(MINUTE * 1000)
    says(page, "Status")
    assert "render" not in page.locator("body").inner_text()


@pytest.mark.parametrize("trouble", [{"drop": True}, {"answer": Response(503)}])
def test_a_failed_refresh_ends_the_green_and_a_good_one_brings_it_back(
    world, gateway, page, trouble
):
    world.passes()
    sign_in(page, gateway.api, world.token)
    says(page, "All is well")
    gateway.faults.append(Fault("/v1/page", **trouble))
    page.clock.fast_forward(MINUTE * 1000)
    says(page, STALE)
    expect(page.get_by_role("alert")).to_contain_text("tries again")
    gateway.faults.clear()
    page.clock.fast_forward(MINUTE * 1000)
    says(page, "All is well")


def test_a_page_left_open_goes_stale_while_its_refresh_hangs(world, gateway, page):
    world.passes()
    page.clock.set_system_time(START + timedelta(hours=3))  # This device's clock is wrong.
    sign_in(page, gateway.api, world.token)
    says(page, "All is well")
    page.route("**/v1/page", lambda _: None)
    page.clock.fast_forward(6 * MINUTE * 1000)
    says(page, STALE)
    expect(page.locator("#runway .age").first).to_have_text("read 6 min ago")
    assert page.title().startswith(STALE)


def test_a_saved_file_is_green_only_while_it_can_tell_that_it_is_fresh(
    world, browser, page, tmp_path
):
    world.passes()
    saved = tmp_path / "status.html"
    saved.write_text(render_standalone(Status.model_validate(world.status())), encoding="utf-8")
    for later, headline in [(3 * DAY, STALE), (-HOUR, STALE), (MINUTE, "All is well")]:
        page.clock.set_system_time(START + timedelta(seconds=later))
        page.goto(saved.as_uri())
        says(page, headline)

    # This saves the page as a browser would, while it is green.
    saved.write_text(page.content(), encoding="utf-8")
    with browser.new_context(java_script_enabled=False) as context:
        scriptless = context.new_page()
        scriptless.goto(saved.as_uri())
        says(scriptless, STALE)


def test_names_stay_text(world, gateway, page):
    name = "<img src=x> `rm` {{7*7}} </main>"
    pod = world.runpod.create_pod(name=name, status="EXITED", volume=10)
    world.passes()
    world.call("PUT", f"/accounts/render/rentals/{pod}/protection", {"note": name})
    world.call("PUT", "/hold", {"on": True, "note": name})
    sign_in(page, gateway.api, world.token)
    for part in (".current", "#findings", "#rentals"):
        expect(page.locator(part)).to_contain_text(name)
    assert page.locator("img").count() == 0


def test_the_local_stack_serves_it(deployment, page):
    with new_world(deployment, start=datetime.now(UTC), in_memory=False) as world:
        sign_in(page, deployment.stack.api, world.token)
        says(page, "Not everything is known")


def busy_fortnight(world):
    world.runpod.set_balance(5000)
    world.runpod.create_pod(name="licence-server", cost="0.24")
    world.akash.deploy(deposit=400_000_000)
    for gpus in [2, 3, 1, 0, 0, 4, 7, 3, 2, 3, 0]:
        world.invoke("WatchSpend")
        pod = world.runpod.create_pod(cost=str(gpus * 0.75))
        world.skip(14 * HOUR)
        world.invoke("WatchSpend")
        world.runpod.terminate_pod(pod)
        world.skip(10 * HOUR)
    world.runpod.set_balance(412)
    world.akash.set_wallet(96_000_000)
    world.call("PUT", "/tenants/northlight", {"monthly_cap_usd": "400"})
    for job, cap, cost, age in [("shot-0420", "50", "11.2", 3), ("shot-0515", "80", "5.6", 1.5)]:
        pod = world.runpod.create_pod(name=job, cost=cost, age_seconds=age * HOUR)
        world.batch(job, cap, tenant="northlight", rentals=[pod], max_runtime="12h")
    world.service("support-agent", cap_usd="450", rentals=[world.akash.deploy(deposit=3_100_000)])
    world.passes()
    for rental in world.status()["rentals"]:
        if not rental["job"]:
            path = f"/accounts/{rental['account']}/rentals/{rental['id']}/protection"
            world.call("PUT", path, {"note": "ours"})
    world.runpod.create_pod(name="test-dont-keep", cost="2.69", age_seconds=9 * HOUR)
    world.run(MINUTE + 20)


def test_a_busy_page_has_every_part_and_fits_a_phone(world, gateway, page, tmp_path):
    busy_fortnight(world)
    sign_in(page, gateway.api, world.token)
    expect(page.locator("#runway")).to_contain_text("escrow of support-agent")
    expect(page.locator("#caps li", has_text="shot-0420")).to_contain_text("of $50.00")
    assert page.locator("#days li").count() == 2 * 14
    assert page.locator("#days li.unknown").count() == 2 * 2
    for row in page.locator(".bars li, .findings li, .rentals li, figure").all():
        expect(row.locator(".age")).to_contain_text("ago")
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=tmp_path / f"{size['width']}-{scheme}.png", full_page=True)
