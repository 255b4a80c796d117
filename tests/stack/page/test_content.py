"""What the status page says. The other files here test it in a browser."""

import re
import subprocess
import sys
from typing import get_args

import pytest

from leaseguard.api.page import of_one_look
from leaseguard.model.documents import Status
from leaseguard.model.finding import FindingKind
from leaseguard.status import lists
from leaseguard.status.rules.page.titles import TITLES
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pages import buttons, view, words
from tests.harness.world import DAY, HOUR, MINUTE, START
from tests.stack.page import fleets


def verdict(page):
    tone, headline = re.search(r'"card verdict (\w+)">.*?<h1>(.*?)</h1>', page, flags=re.S).groups()
    return tone, words(headline)


def test_every_kind_of_finding_has_a_title():
    assert TITLES.keys() >= set(get_args(FindingKind))


def test_all_is_well_only_while_every_pass_is_fresh(world):
    assert verdict(view(world)) == ("unknown", "Not everything is known")
    world.passes()
    assert verdict(view(world)) == ("well", "All is well")
    for dead, tone, said in [
        ("ReconcileLeases", "unknown", "no fresh read of render"),
        ("PollEscrow", "unknown", "balance of render is unknown"),
        ("WatchSpend", "unknown", "what render has spent today"),
        ("TickBudgets", "urgent", "limits of account agents are not checked"),
    ]:
        world.skip(20 * MINUTE)
        for name in {"ReconcileLeases", "PollEscrow", "WatchSpend", "TickBudgets"} - {dead}:
            world.invoke(name)
        page = view(world)
        assert (verdict(page)[0], said in page) == (tone, True), dead


def test_nothing_watched_is_not_well():
    page = of_one_look(Status(at=START, accounts=[], rentals=[], findings=[]))
    assert verdict(page) == ("unknown", "Nothing is watched")


def test_a_hold_is_urgent_before_any_pass_has_made_it_a_finding(world):
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    assert verdict(view(world)) == ("urgent", "On hold: no limit is kept")


def test_a_job_past_its_cap_is_urgent_though_nothing_is_alive_to_say_so(world):
    world.batch(cap="20")
    world.pod()
    world.passes()
    world.skip(HOUR)
    assert verdict(view(world)) == ("urgent", "Job render-1 is past its hard limit")


def test_so_is_one_whose_closes_are_refused(world):
    world.batch(cap="10")
    world.pod()
    world.runpod.faults.append(Fault("^(POST|DELETE) ", Response(500)))
    world.run(21 * MINUTE)
    page = view(world)
    assert verdict(page) == ("urgent", "Job render-1 is past its hard limit")
    assert "$48.00 an hour $16.80 so far Its cap is $10.00" in words(page)
    assert "curl" in words(page)


def test_a_job_that_is_stopped_at_its_cap_is_the_headline_from_its_first_second(world):
    world.batch(cap="20")
    world.pod()
    world.run(24 * MINUTE)
    while world.job()["state"] != "budget_exceeded":
        world.run(1)
    for _ in range(30):
        assert verdict(view(world)) == ("warning", "Job render-1 has ended at its limit")
        world.run(4)
    said = words(view(world))
    assert "It reached its cap. Pod" in said
    assert "1 ended at a limit" in said

    world.call("POST", "/jobs/render-1/finish")
    world.run(MINUTE)
    assert verdict(view(world)) == ("well", "Nothing needs you now")
    world.skip(DAY + HOUR)
    world.passes()
    assert verdict(view(world)) == ("well", "All is well")


def test_a_lost_batch_shows_before_its_alert_is_due_and_once_after(world):
    world.batch()
    pod = world.pod()
    world.passes()
    world.runpod.terminate_pod(pod)
    world.run(MINUTE + 5)
    assert (world.findings(), verdict(view(world))[1]) == ([], "Job render-1 is lost")
    world.run(6 * MINUTE)
    page = view(world)
    assert (verdict(page)[1], "problems" in page) == ("Job render-1 has lost what it ran on", False)


def test_many_jobs_that_end_early_are_all_counted(world):
    for number in range(9):
        world.batch(f"job-{number}", "2")
        world.pod(f"job-{number}")
    world.run(5 * MINUTE)
    assert "9 jobs have ended early" in words(view(world))


def test_a_job_near_its_cap_has_present_figures_and_goes_once_it_is_raised(world):
    world.batch()
    world.pod()
    world.run(61 * MINUTE + 30)
    assert "$49.20 so far" in words(view(world))
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"})
    assert world.findings("near_limit")
    assert verdict(view(world)) == ("well", "All is well")


def test_the_worst_come_first_and_like_ones_are_grouped(world):
    fleets.crowd(world, 301)
    page = view(world)
    said = words(page)
    assert verdict(page) == ("urgent", "Deployment 28400053 is running out of funds")
    order = ["54 escrows or balances are low", "Pod forgotten-8xh100 bills", "$32.00 an hour"]
    order += ["10 rentals bill with no job $36.50 an hour in all", "Pod test-8", "Pod test-7"]
    assert [said.index(each) for each in order] == sorted(said.index(each) for each in order)
    assert re.search(r"agents ?\$1,000.00\$32.40 .* Total \$90\S+ \$173.18", said)


def test_a_snoozed_finding_gives_way(world):
    world.batch()
    for name, cost in [("dear", "9"), ("cheap", "1")]:
        world.runpod.create_pod(name=name, cost=cost, age_seconds=HOUR)
    world.passes()
    dear = max(world.findings("orphan"), key=lambda each: each["usd_per_hour"])
    assert "dear" in verdict(view(world))[1]
    world.call("POST", f"/findings/{dear['id']}/snooze")
    assert "cheap" in verdict(view(world))[1]


@pytest.mark.parametrize(("status", "blames_the_key"), [(503, False), (401, True)])
def test_only_a_refused_read_blames_the_key(world, status, blames_the_key):
    world.runpod.faults.append(Fault("GET ", Response(status)))
    world.run(5 * MINUTE)
    said = words(view(world, "?kind=unreadable"))
    assert ("Check the account's key" in said, str(status) in said) == (blames_the_key, True)


def test_days_share_one_scale_and_a_new_stack_is_calm(world):
    assert "?" not in words(view(world, "?view=spend"))
    world.runpod.create_pod(cost="22")
    world.akash.deploy(deposit=10**9)
    world.run(HOUR)
    page = view(world, "?view=spend")
    assert re.findall(r"Today \$([\d.]+)", words(page)) == ["0.60", "22.00"]
    assert re.findall(r'<rect width="([\d.]+)%', page) == ["2.7", "100.0"]


def test_a_scope_gets_only_the_buttons_that_it_can_use(world):
    fleets.stopped_at_its_cap(world)
    paths = {}
    for scope in ("read", "jobs", "admin"):
        token = world.call("POST", "/tokens", {"name": "x", "scope": scope})["token"]
        found = buttons(view(world, "?job=render-1", token))
        paths[scope] = {request["path"].split("/")[0] for each in found for request in each}
    assert paths == {"read": set(), "jobs": {"jobs"}, "admin": {"jobs", "accounts", "findings"}}


def test_the_first_view_reads_as_much_for_many_rentals_as_for_few(world):
    def cost_with(more):
        for _ in range(more):
            world.runpod.create_pod(cost="0.01")
        world.passes()
        world.run(MINUTE)
        world.deployment.calls.clear()
        size, calls = len(view(world)), [call for _, _, call in world.deployment.calls]
        keys = (table["Keys"] for call in calls for table in call.get("RequestItems", {}).values())
        return len(calls), sum(map(len, keys)), any("IndexName" in c for c in calls), size // 500

    few = cost_with(5)
    assert cost_with(300) == few
    assert few[2] is False


@pytest.mark.parametrize("name", get_args(lists.ListName))
def test_pages_of_rows_leave_nothing_out(world, name):
    for number in range(7):
        world.runpod.create_pod(age_seconds=HOUR)
        world.batch(f"open-{number}")
        world.batch(f"done-{number}")
        world.call("POST", f"/jobs/done-{number}/finish")
    world.passes()
    titles, cursor = [], ""
    while cursor is not None:
        page, cursor = lists.page(world.deployment.stack.guard, name, cursor, 3)
        titles += [row.address for row in page]
    assert (len(titles), len(set(titles))) == (7, 7)


def test_a_saved_page_has_every_part_and_no_button_that_needs_a_stack(world):
    fleets.stopped_at_its_cap(world)
    world.passes()
    page = world.api.get("/v1/page").text.partition("<script>")[0]
    assert (buttons(page), re.findall(r'href="\?', page)) == ([], [])
    for part in ("leaseguard raise render-1 30", "Pod shot-0420", "Costliest jobs this month"):
        assert part in words(page)


def test_the_open_page_reads_nothing_and_allows_nothing_from_outside(world):
    world.deployment.calls.clear()
    answer = world.api.get("/?job=x&utm_source=mail", headers={"authorization": ""})
    assert (answer.status_code, world.deployment.calls) == (200, [])
    policy = answer.headers["content-security-policy"]
    assert re.fullmatch(r"default-src 'none';.*frame-ancestors 'none'", policy)
    assert not re.search(r"unsafe|\*|https?://", policy)


def test_no_other_route_pays_for_the_template_engine():
    script = "import sys, leaseguard.api.routes; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_lifting_the_hold_names_each_close_that_waits(world):
    alone, of_job = (world.akash.deploy(deposit=10**8) for _ in range(2))
    world.service(rentals=[of_job])
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    asked = world.call("GET", "/page/question", do="finish", job="agent-1")
    assert "happens once it is lifted" in asked["lines"][-1]
    world.call("POST", f"/accounts/agents/rentals/{alone}/close")
    world.call("POST", "/jobs/agent-1/finish")
    assert world.call("GET", "/page/outcome", do="finish", job="agent-1")["state"] == "waiting"
    said = " ".join(world.call("GET", "/page/question", do="hold")["lines"])
    assert all(f"{dseq} will be closed, which erases all" in said for dseq in (alone, of_job))


def test_an_orphan_that_a_rule_will_close_counts_down_and_its_end_is_admitted(world):
    world.configure(render={"orphans": "close"})
    world.batch()
    world.pod(cost="1")
    world.runpod.create_pod(age_seconds=HOUR)
    world.run(2 * MINUTE)
    page = view(world)
    assert ('data-as="left"' in page, "Snooze" in page) == (True, False)
    world.run(12 * MINUTE)
    assert verdict(view(world)) == ("well", "Nothing needs you now")


def test_a_jobs_view_shows_what_threatens_its_whole_account(world):
    world.batch()
    world.pod(cost="10")
    world.runpod.set_balance(5)
    world.passes()
    assert "Account render is running out of funds" in words(view(world, "?job=render-1"))
    world.skip(10 * MINUTE)
    assert "are not checked" in view(world, "?job=render-1")


def test_a_brief_start_names_its_price_and_the_pod_is_then_not_called_stopped(world):
    fleets.stopped_at_its_cap(world)
    assert "It costs about $8.00, even past its cap" in view(world)
    world.call("POST", "/jobs/render-1/collect")
    world.run(2 * MINUTE)
    assert "is stopped, and" not in view(world)


def test_a_link_to_what_is_no_longer_open_shows_what_came_of_it(world):
    fleets.stopped_at_its_cap(world)
    assert "has ended at its limit" in verdict(view(world, "?account=render&kind=near_limit"))[1]


def test_a_full_wallet_does_not_hide_a_low_escrow(world):
    world.configure(agents={"signer": None})
    world.akash.deploy(deposit=2_400_000)
    world.passes()
    assert "first escrow ends in 4 hours" in words(view(world))


def test_a_pause_says_first_if_only_a_deploy_can_resume_it(world):
    fleets.saved_service(world, account="agents")
    lines = world.call("GET", "/page/question", do="pause", job="app")["lines"]
    assert "you must deploy a new rental yourself" in lines[-1]


def test_a_policys_job_goes_by_its_pods_name(world):
    world.set_policies({"match": ["dev-*"], "max_runtime": "30m", "act": "stop"})
    world.runpod.create_pod(name="dev-anna", volume=10)
    world.run(26 * MINUTE)
    assert verdict(view(world))[1] == "Pod dev-anna is near its limit"
