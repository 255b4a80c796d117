"""What each ending keeps and erases, and how that is described."""

from typing import get_args

import pytest

from leaseguard.budgets.rules import stakes
from leaseguard.model.times import DAY, HOUR, MINUTE
from tests.rules import story
from tests.rules.story import PATHS, START, batch, service, with_pods


def rental(kind, state="billing", **fields):
    return story.rental("x", kind, state=state, **fields)


DISK, VOLUME = {"has_disk": True}, {"volumes": ["v"]}
STOPS, ERASES, SPARES = "stops", "erases", "spares"
ENDINGS = ("close", "discard", "no_credit")
TABLE = {
    "bare pod": (rental("pod"), ERASES, ERASES, ERASES),
    "pod with a disk": (rental("pod", **DISK), STOPS, ERASES, ERASES),
    "pod with a volume": (rental("pod", **VOLUME), ERASES, ERASES, STOPS),
    "pod with both": (rental("pod", **DISK, **VOLUME), STOPS, ERASES, STOPS),
    "pod of a cluster": (rental("pod", cluster="c", **DISK), ERASES, ERASES, ERASES),
    "stopped pod": (rental("pod", "stopped", **DISK), SPARES, ERASES, ERASES),
    "queued pod": (rental("queued_pod", "waiting"), SPARES, SPARES, SPARES),
    "volume": (rental("volume"), ERASES, ERASES, ERASES),
    "lease": (rental("deployment"), ERASES, ERASES, ERASES),
    "lease with storage": (rental("deployment", **DISK), ERASES, ERASES, ERASES),
    "deployment without bids": (rental("deployment", "waiting", **DISK), SPARES, SPARES, SPARES),
    "idle deployment": (rental("deployment", "idle", **DISK), SPARES, SPARES, SPARES),
}
PAST = {
    "deleted pod": (rental("pod", "ended", **DISK), ERASES),
    "stopped pod": (rental("pod", "stopped", **DISK), STOPS),
    "stopped pod with a volume": (rental("pod", "stopped", **VOLUME), STOPS),
    "stopped bare pod": (rental("pod", "stopped"), ERASES),
    "deleted volume": (rental("volume", "ended"), ERASES),
    "closed lease": (rental("deployment", "ended", **DISK), ERASES),
    "lost lease": (rental("deployment", "idle", **DISK), ERASES),
}
CASES = [
    *(
        pytest.param(held, ending, fate, id=f"{name}, {ending}")
        for name, (held, *fates) in TABLE.items()
        for ending, fate in zip(ENDINGS, fates, strict=True)
    ),
    *(pytest.param(held, "past", fate, id=f"{name}, past") for name, (held, fate) in PAST.items()),
]


def test_the_tables_have_every_ending():
    assert {*ENDINGS, "past"} == set(get_args(stakes.Ending))


@pytest.mark.parametrize(("held", "ending", "fate"), CASES)
def test_stopped_is_said_only_where_a_disk_is_kept_and_whatever_erases_says_so(held, ending, fate):
    stake = stakes.of([held], ending)
    said = stake.say(START).replace("erased", "erases").replace("kept", "keeps")
    assert stake.erases == (fate != SPARES) == ("There is no snapshot" in said)
    if fate == STOPS:
        assert "stopped, which keeps its" in said
        assert "erases its container disk" in said
    elif fate == ERASES:
        assert "stop" not in said
        assert "erases all its" in said
        assert ("included" in said) == held.has_disk
        assert ("keeps its network volume" in said) == held.has_volume
    else:
        assert "erases nothing" in said or "left stopped, which keeps its volume disk." in said


def test_a_rental_that_no_read_has_shown_is_not_taken_for_empty():
    story = batch()
    story.sees(story.shown("a").replace(seen=None))
    assert stakes.of_job(story.job, story.job.rentals, "close").erases


def test_rentals_are_told_together_only_if_they_share_a_fate():
    pods = [rental("pod").replace(id="a"), rental("pod").replace(id="b"), rental("pod", **DISK)]
    said = stakes.of(pods, "close").fate
    assert "Pods a, b will be deleted, which erases all their files. Pod x will be stopped" in said


def test_a_job_puts_no_network_volume_at_stake():
    story = batch()
    story.starts("v", kind="volume")
    assert not stakes.of_job(story.job, story.job.rentals, "discard").erases


def at_limit(story):
    return stakes.at_limit(story.job, story.now).say(story.now)


@pytest.mark.parametrize(
    ("asked", "pod", "says", "never"),
    [
        ({"snapshot": PATHS}, {}, "If the snapshot fails, it keeps running", "stopped"),
        ({"snapshot": PATHS, "limit_wins": True}, {}, "it is ended unsaved", "stopped"),
        ({}, DISK, "stopped, which keeps its volume disk and erases its container", "deleted"),
        ({"limit_wins": True}, {}, "deleted, which erases all its files", "stopped"),
        ({"account": "agents", "limit_wins": True}, DISK, "persistent storage included", "stopped"),
        ({}, {}, "keeps running and funded, and you are paged", "will be"),
    ],
)
def test_whoever_sets_a_limit_is_told_what_it_does_and_the_warning_repeats_it(
    asked, pod, says, never
):
    story = service(**asked)
    story.starts("1", **pod)
    story.amend(cap_usd=36)
    story.wait(50 * MINUTE)
    for said in (story.told("amended")[0].message, story.findings["near_limit"].stake.fate):
        assert says in said
        assert never not in said


def test_a_job_with_no_limit_has_nothing_at_stake():
    assert stakes.at_limit(service().job, START) is None


def test_a_batch_is_told_before_its_first_rental_that_it_may_be_erased():
    assert "erases all its files" in batch().told("admitted")[0].message


def test_the_age_of_the_snapshot_is_given():
    story, agent = with_pods("a", cap_usd=10_000)
    story.snapshot(agent)
    story.wait(3 * DAY)
    assert "snapshot is 3 days old" in at_limit(story)


def test_a_pause_that_is_known_to_fail_is_not_promised():
    story, _ = with_pods("a", cap_usd=10_000)
    story.starts("b")
    story.wait(HOUR)
    assert "it would fail: no agent has been heard in b" in at_limit(story)


def test_a_member_that_was_never_saved_is_not_said_to_have_a_fresh_snapshot():
    story, web, db = with_pods("web", "db", named=True)
    story.begin("snapshot")
    db.uploads(state="failed")
    story.save(web)
    assert stakes.of_job(story.job, [story.job.rental("db")], "close").saved.at is None


def test_a_runtime_threatens_no_pod_that_it_spares():
    story = batch()
    story.names("spared", age=HOUR)
    story.starts("timed")
    story.wait(4 * HOUR)
    assert "spared" not in story.told("armed")[0].message


def test_a_service_whose_pod_is_gone_is_not_told_that_its_next_will_be_erased():
    story = service(cap_usd=36)
    story.starts("a", **DISK)
    story.ends("a")
    assert "will be closed" not in at_limit(story)


@pytest.mark.parametrize(
    ("held", "has_method", "takes_discard"),
    [
        (rental("pod"), False, False),
        (rental("pod"), True, True),
        (rental("pod", **DISK), False, False),
        (rental("pod", "stopped", **DISK), False, True),
        (rental("pod", cluster="c", **DISK), False, True),
        (rental("deployment", **DISK), False, True),
        (rental("deployment", "idle", **DISK), True, False),
    ],
)
def test_closing_one_rental_takes_discard_where_it_erases_state(held, has_method, takes_discard):
    job = service(snapshot=PATHS if has_method else None).job
    assert stakes.close_takes_discard(held, job) == takes_discard
