"""What a limit does, and when."""

from datetime import UTC, datetime

import pytest

from leaseguard.budgets.rules import limits
from leaseguard.model.errors import Refused
from leaseguard.model.times import DAY, HOUR, MINUTE, SECOND
from tests.rules.story import HOOK, PATHS, START, batch, service

DISK = {"has_disk": True}


@pytest.mark.parametrize(
    ("register", "asked", "rental", "at_limit", "pauses", "is_hard"),
    [
        (batch, {"snapshot": PATHS}, {}, "pause", True, True),
        (service, {"snapshot": PATHS}, {}, "pause", True, False),
        (service, {"snapshot": PATHS}, DISK, "pause", True, False),
        (service, {"snapshot": HOOK, "limit_wins": True}, {}, "pause", True, True),
        (batch, {}, DISK, "stop", False, True),
        (service, {}, DISK, "stop", False, True),
        (batch, {}, {}, "erase", False, True),
        (batch, {"account": "agents"}, DISK, "erase", False, True),
        (service, {"limit_wins": True}, {}, "erase", False, True),
        (service, {}, {}, "page", False, False),
        (service, {}, DISK | {"cluster": "c"}, "page", False, False),
        (service, {"account": "agents"}, DISK, "page", False, False),
        (batch, {"limit_wins": False}, {}, "page", False, False),
    ],
)
def test_what_a_limit_does(register, asked, rental, at_limit, pauses, is_hard):
    story = register(cap_usd=36, **asked)
    story.starts("1", **rental)
    plan = story.ask(limits.plan)
    assert limits.at_limit(story.job) == at_limit
    assert (plan.limit, plan.limit_at) == ("cap", START + HOUR)
    assert (plan.pause_at is not None, plan.hard_at is not None) == (pauses, is_hard)
    assert plan.fund_until == (plan.limit_at if is_hard else None)


def test_nothing_is_promised_without_a_limit_or_a_known_rental():
    unlimited, unseen = service(), batch()
    unlimited.starts("a")
    for story in (unlimited, unseen):
        assert (limits.at_limit(story.job), story.ask(limits.plan)) == (None, None)


def test_one_pod_that_cannot_be_stopped_makes_a_service_page():
    story = service(cap_usd=36)
    story.starts("a", **DISK)
    story.starts("b")
    assert limits.at_limit(story.job) == "page"


def test_a_service_past_its_cap_runs_on_and_pages_with_the_cost_of_waiting():
    story = service(cap_usd=36)
    story.starts("a")
    story.wait(2 * HOUR)
    page = story.findings["over_limit"]
    assert (story.job.state, story.step) == ("running", "done")
    assert (page.urgent, page.usd_per_hour, page.cost_usd) == (True, 36, 72)


@pytest.mark.parametrize(("account", "lead"), [("render", 10), ("agents", 40)])
def test_a_pause_and_a_close_both_fit_before_the_limit(account, lead):
    story = batch(36, account=account, snapshot=PATHS | {"timeout": "7m"})
    story.starts("1")
    plan = story.ask(limits.plan)
    assert plan.hard_at == START + HOUR - lead * SECOND
    assert plan.pause_at == plan.hard_at - 7 * MINUTE


def test_saving_takes_at_most_half_of_a_short_limit():
    story = batch(max_runtime="4m", snapshot=PATHS)
    story.starts("a")
    plan = story.ask(limits.plan)
    assert plan.hard_at - plan.pause_at == 2 * MINUTE


@pytest.mark.parametrize(
    ("runtime", "limit", "minutes"), [("20m", "runtime", 20), ("1h", "cap", 30)]
)
def test_the_earlier_limit_counts_and_pods_share_a_cap(runtime, limit, minutes):
    story = batch(36, max_runtime=runtime)
    story.starts("a", "b")
    plan = story.ask(limits.plan)
    assert (plan.limit, plan.limit_at) == (limit, START + minutes * MINUTE)


def test_the_cap_of_a_service_starts_afresh_each_month():
    story = service(cap_usd=24 * 25)
    story.starts("a", usd_per_hour=1)
    reached = story.ask(limits.plan).limit_at
    assert abs(reached - datetime(2027, 2, 26, tzinfo=UTC)) < SECOND


@pytest.mark.parametrize(
    ("asked", "rental", "ends_in"),
    [
        ({}, {}, 4 * HOUR),
        ({}, {"age": 10 * MINUTE}, 230 * MINUTE),
        ({}, {"age": 11 * MINUTE}, None),
        ({}, {"age": 5 * HOUR}, None),
        ({}, {"age": HOUR, "marker": "app"}, 3 * HOUR),
        ({}, {"by_hand": True}, None),
        ({"max_runtime": "none"}, {}, None),
        ({"max_runtime": "4h"}, {"age": HOUR, "by_hand": True}, 3 * HOUR),
        ({"rentals": ["a"], "by_hand": True}, {}, None),
    ],
)
def test_the_default_runtime_is_for_rentals_launched_for_the_job(asked, rental, ends_in):
    story = batch(**asked)
    story.names("a", **rental)
    assert limits.runtime_reached_at(story.job) == (ends_in and START + ends_in)


def test_a_service_has_no_default_runtime():
    assert service().job.runtime is None


def test_a_runtime_counts_only_the_time_that_a_pod_ran():
    story = batch()
    story.starts("a", **DISK)
    story.wait(HOUR)
    story.stops("a")
    story.wait(DAY)
    story.starts("a")
    assert limits.runtime_reached_at(story.job) == story.now + 3 * HOUR


def test_naming_a_rental_that_has_used_up_the_cap_takes_discard():
    story = batch(36)
    with pytest.raises(Refused, match=r"\$72.00 of its cap of \$36.00.*erases"):
        story.names("a", age=2 * HOUR)
    story.names("a", age=2 * HOUR, discard=True)
    assert story.step == "hard_limit"


def test_the_default_runtime_leaves_a_hand_started_pod_running():
    story = batch()
    story.names("old", age=HOUR)
    story.starts("new")
    story.wait(4 * HOUR)
    story.close()
    assert (story.job.state, [each.id for each in story.job.billing]) == ("running", ["old"])


def test_a_runtime_ends_only_the_rental_that_reached_it():
    story = batch()
    story.starts("old")
    story.wait(3 * HOUR)
    story.starts("young")
    story.wait(HOUR)
    story.commit_to_close()
    assert story.closing == ["old"]


def collecting():
    story = batch(36)
    story.starts("a", **DISK)
    story.wait(HOUR)
    story.close()
    story.collect(10 * MINUTE)
    story.starts("a")
    return story


def test_a_job_at_its_cap_cannot_be_resumed():
    story = batch(36)
    story.starts("a", **DISK)
    story.wait(HOUR)
    story.close()
    with pytest.raises(Refused, match="raise its cap"):
        story.resume()


def test_a_collection_runs_past_the_cap_and_is_then_stopped_again():
    story = collecting()
    story.wait(9 * MINUTE)
    assert (story.job.state, story.step, story.findings) == ("running", "wait", {})
    story.wait(MINUTE)
    story.close()
    assert (story.job.state, story.job.rental("a").state) == ("budget_exceeded", "stopped")


def test_a_second_collect_moves_the_end():
    story = collecting()
    story.wait(5 * MINUTE)
    story.collect(20 * MINUTE)
    assert story.ask(limits.plan).limit_at == story.now + 20 * MINUTE


def test_a_collection_shelters_no_other_pod():
    story = collecting()
    story.starts("b")
    story.commit_to_close()
    assert story.closing == ["a", "b"]
