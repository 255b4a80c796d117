"""The content of the status page. test_status_page_browser.py tests it in a browser."""

import re
import subprocess
import sys

from leaseguard.api.page import MOST_ROWS, render_standalone
from leaseguard.model.documents import FindingStatus, Status
from tests.harness.world import HOUR, MINUTE, START


def verdict(html):
    return re.search(r'"verdict current (\w+)">\s*<h1>(.*?)</h1>', html).groups()


def served(world):
    return world.api.get("/v1/page").text


def test_all_is_well_only_while_every_pass_is_fresh(world):
    assert verdict(served(world)) == ("unknown", "Not everything is known")
    world.passes()
    assert verdict(served(world)) == ("well", "All is well")
    for dead, words in [
        ("ReconcileLeases", "no fresh read of render"),
        ("PollEscrow", "balance of render is unknown"),
        ("WatchSpend", "what render has spent today"),
        ("TickBudgets", "has not checked the limits"),
    ]:
        world.skip(20 * MINUTE)
        for name in {"ReconcileLeases", "PollEscrow", "WatchSpend", "TickBudgets"} - {dead}:
            world.invoke(name)
        html = served(world)
        assert (verdict(html)[0], words in html) == ("unknown", True), dead


def test_a_hold_is_urgent_before_any_pass_has_made_it_a_finding(world):
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    assert verdict(served(world)) == ("urgent", "On hold: no limit is kept")


def test_a_job_past_its_cap_is_urgent_though_nothing_is_alive_to_say_so(world):
    world.batch(cap="20")
    world.pod()
    world.passes()
    world.skip(HOUR)
    assert verdict(served(world)) == ("urgent", "Job render-1 is past its hard limit")


def test_nothing_watched_is_not_well():
    html = render_standalone(Status(at=START, accounts=[], rentals=[], findings=[]))
    assert verdict(html) == ("unknown", "Nothing is watched")


def test_of_many_findings_the_urgent_are_shown_and_the_rest_counted():
    blank = dict.fromkeys(("rental", "job", "opened_at", "snoozed_until"))
    findings = [
        FindingStatus(
            id=f"{n:04}",
            kind="lost",
            account="a",
            urgent=n == 999,
            message=f"#{n}.",
            action="",
            **blank,
        )
        for n in range(1000)
    ]
    html = render_standalone(Status(at=START, accounts=[], rentals=[], findings=findings))
    assert html.index("#999.") < html.index("#0.")
    assert f"{1000 - MOST_ROWS} more" in html


def test_the_open_page_reads_nothing_and_allows_nothing_from_outside(world):
    world.deployment.calls.clear()
    answer = world.api.get("/", headers={"authorization": ""})
    assert (answer.status_code, world.deployment.calls) == (200, [])
    policy = answer.headers["content-security-policy"]
    assert re.fullmatch(r"default-src 'none';.*frame-ancestors 'none'", policy)
    assert not re.search(r"unsafe|\*|https?://", policy)


def test_no_other_route_pays_for_the_template_engine():
    script = "import sys, leaseguard.api.routes; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
