"""Signing in to the status page in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.harness.world import DAY, MINUTE

pytestmark = pytest.mark.slow


def devices(world):
    return [each for each in world.call("GET", "/tokens")["tokens"] if each["expires_at"]]


def test_a_link_is_used_up_by_its_button_and_not_by_opening_it(world, visitors):
    world.passes()
    scanner, owner, late = visitors(), visitors(), visitors()
    link = owner.link(name="phone")
    for each in (scanner, late, owner):
        each.page.goto(link)
        each.sees("Sign this device in")
    assert devices(world) == []

    owner.button("Sign in").dblclick()
    owner.sees("All is well")
    late.presses("Sign in")
    expect(late.page.get_by_role("alert")).to_contain_text("has been used")
    assert ([each["name"] for each in devices(world)], "lgs_" in owner.page.url) == (
        ["phone"],
        False,
    )
    assert not any("lgs_" in f"{each} {each.query}" for each in owner.gateway.requests)


def test_an_alerts_link_has_no_authority_and_leads_on_after_a_scan_in_another_tab(world, owner):
    world.batch()
    owner.page.goto(f"{owner.gateway.api}/?job=render-1")
    owner.sees("Sign in")
    assert "render-1" not in owner.page.locator("body").inner_text()

    scanned = owner.page.context.new_page()
    scanned.goto(owner.link())
    scanned.get_by_role("button", name="Sign in").click()
    expect(scanned.locator("h1:visible")).to_contain_text("Job render-1")
    owner.sees("Job render-1")


def test_an_expired_token_does_nothing_and_takes_the_figures_away(world, owner):
    world.batch()
    owner.signs_in("?job=render-1", owner.link(lasts="1d")).sees("Job render-1")
    world.skip(DAY)
    owner.page.get_by_label("New cap").fill("75")
    owner.presses("Raise")
    expect(owner.page.get_by_role("alert")).to_contain_text("expired")
    assert "render" not in owner.page.locator("body").inner_text()
    assert world.job()["cap_usd"] == "50.00"

    owner.page.get_by_label("a token").fill(owner.link())
    owner.presses("Sign in")
    owner.sees("Job render-1")


def test_signing_out_revokes_the_devices_token(world, owner):
    world.passes()
    owner.signs_in(token=owner.link()).sees("All is well")
    with owner.page.expect_response("**/sign-out"):
        owner.page.get_by_text("Sign out").click()
    owner.page.reload()
    owner.sees("Sign in")
    assert devices(world) == []


def test_a_pasted_token_is_in_no_url_stays_in_its_tab_and_can_be_revoked(world, owner):
    world.passes()
    issued = world.call("POST", "/tokens", {"name": "wall screen", "scope": "read"})
    owner.signs_in(token="lg_wrong")
    expect(owner.page.get_by_role("alert")).to_contain_text("wrong, expired or revoked")
    owner.signs_in(token=f" {issued['token']} ").sees("All is well")
    owner.page.reload()
    owner.sees("All is well")
    assert not any(issued["token"] in f"{each} {each.query}" for each in owner.gateway.requests)
    assert issued["token"] not in owner.page.evaluate("JSON.stringify(localStorage)")

    world.call("DELETE", f"/tokens/{issued['id']}")
    owner.waits(MINUTE)
    owner.sees("Sign in")
    assert "render" not in owner.page.locator("body").inner_text()


def test_a_slow_sign_in_shows_a_sign_of_life(world, owner):
    world.passes()
    held = []
    owner.page.route("**/v1/page/**", lambda call: held.append(call))
    owner.signs_in()
    expect(owner.page.get_by_text("Loading…")).to_be_visible()
    held[0].continue_()
    owner.sees("All is well")
