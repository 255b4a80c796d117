"""What a job has spent."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leaseguard.budgets.rules import meters, ranges
from leaseguard.budgets.rules.metering import following
from leaseguard.model.account import Reading
from leaseguard.model.money import Money
from leaseguard.model.rental import Meter
from leaseguard.model.times import DAY, HOUR, MINUTE
from tests.rules.story import CHAIN, START, batch, service

FEBRUARY = datetime(2027, 2, 1, tzinfo=UTC)


def spent(story):
    return story.ask(meters.spent_usd)


@pytest.mark.parametrize("account", ["render", "agents"])
def test_rentals_count_from_their_own_start_and_add_up(account):
    story = service(account)
    story.starts("1", age=HOUR)
    story.starts("2", usd_per_hour=18)
    story.wait(HOUR)
    assert spent(story) == 90


def test_seeing_the_same_again_counts_nothing_twice():
    story = service()
    for _ in range(4):
        story.starts("a")
        story.wait(15 * MINUTE)
    assert spent(story) == 36


def test_a_stopped_pod_costs_nothing_until_it_is_started_again():
    story = service()
    story.starts("a", has_disk=True)
    story.wait(HOUR)
    story.stops("a")
    story.wait(DAY)
    assert spent(story) == 36
    story.starts("a", age=30 * MINUTE)
    assert spent(story) == 54


@pytest.mark.parametrize(
    ("deleted_after", "least", "most"), [(None, 0, 36), (20 * MINUTE, 0, 12.01)]
)
def test_an_end_between_two_reads_is_a_range_that_the_audit_log_narrows(deleted_after, least, most):
    story = service()
    story.starts("a")
    story.wait(HOUR)
    deleted = deleted_after and story.clock.tick_at(START + deleted_after)
    story.ends("a", stopped=deleted, unseen_for=HOUR)
    margin, usd = story.ask(ranges.margin), spent(story)
    assert (float(usd - margin.below_usd), float(usd + margin.above_usd)) == (least, most)


@pytest.mark.parametrize(("rate", "usd"), [(Decimal("0.02"), 108), (None, 72)])
def test_a_new_price_counts_from_then_on_and_a_lost_one_is_not_zero(rate, usd):
    story = service()
    story.starts("a")
    story.wait(HOUR)
    story.starts("a", meter=Meter(rate=rate))
    story.wait(HOUR)
    assert spent(story) == usd


def test_a_pod_that_never_had_a_price_is_marked_so():
    story = service()
    story.starts("a", meter=Meter(rate=None))
    assert not story.job.rental("a").priced


@pytest.mark.parametrize(("register", "usd"), [(service, 72), (batch, 108)])
def test_a_service_counts_this_month_and_a_batch_its_whole_life(register, usd):
    story = register()
    story.now = FEBRUARY - HOUR
    story.starts("a")
    story.wait(3 * HOUR)
    assert spent(story) == usd
    story.ends("a")
    assert spent(story) == usd
    assert story.ask(meters.spent_by_month) == {"2027-01": 36, "2027-02": 72}


def test_an_escrow_overrules_the_line_and_neither_deposit_nor_refund_is_spend():
    story = service("agents")
    escrow = Meter(denom="uact", rate=60_000, since=CHAIN.tick, funded=50_000_000)
    story.starts("1", meter=escrow)
    story.wait(HOUR)
    assert spent(story) == 36
    closed = story.shown("1", "ended", meter=Meter(denom="uact", spent=30e6, funded=30e6))
    story.sees(closed.replace(refund=Money(amount=20e6, denom="uact")))
    assert spent(story) == 30
    assert (story.job.spend.deposited_usd, story.job.spend.refunded_usd) == (
        {"2027-01": 50},
        {"2027-01": 20},
    )


def test_a_network_volume_is_not_metered():
    story = service()
    story.starts("v", kind="volume")
    story.wait(DAY)
    assert (spent(story), story.job.open_rentals) == (0, ())


def test_the_spend_of_pods_that_the_job_no_longer_lists_still_counts():
    story = batch()
    for number in range(60):
        story.starts(f"pod{number}")
        story.wait(MINUTE)
        story.ends(f"pod{number}")
    assert len(story.job.rentals) < 60
    assert spent(story) == 36


def test_a_job_that_was_finished_in_mid_resume_has_no_upper_bound_until_that_launch_is_over():
    job = batch().job.model_copy(update={"state": "finished"}).with_starts(launch_by=START)
    reading = Reading(account="render", judged_by="reconcile_leases")
    assert [ranges.of(job, reading, at).most_usd for at in (START, START + HOUR)] == [None, 0]


def test_a_month_keeps_its_first_block_whatever_later_clocks_say():
    before = CHAIN.replace(at=FEBRUARY - MINUTE).after(None)
    after = before.replace(tick=before.tick + 20, at=FEBRUARY + MINUTE).after(before)
    halted = after.halted_until(FEBRUARY + DAY)
    assert after.first_tick(FEBRUARY) == halted.first_tick(FEBRUARY) == before.tick + 10
    assert [halted.month_at(before.tick + n).month for n in (9, 10)] == [1, 2]


@pytest.mark.parametrize(("paid", "months"), [(72, (36, 36)), (54, (36, 18)), (18, (18, 0))])
def test_a_lease_that_ran_unseen_over_a_months_end_is_split_as_far_as_it_was_paid(paid, months):
    story = service("agents")
    story.now = FEBRUARY + 2 * HOUR
    started, stopped = (story.clock.tick_at(FEBRUARY + span) for span in (-HOUR, HOUR))
    escrow = Meter(denom="uact", spent=paid * 10**6, funded=paid * 10**6)
    times = {"created": started, "started": started, "stopped": stopped}
    story.sees(story.shown("1", "ended", meter=escrow, debt=(72 - paid) * 10**6, **times))
    by_month = story.ask(meters.spent_by_month)
    assert (by_month["2027-01"], by_month.get("2027-02", 0)) == months


def test_blocks_from_before_a_possible_halt_prove_no_spend_in_the_next_month():
    story = service("agents")
    story.now = FEBRUARY - 3 * MINUTE
    read = story.clock.replace(tick=story.clock.tick_at(story.now), at=story.now).after(None)
    story.starts("1")
    line = story.job.rental("1").replace(seen_until=read.tick + 10)
    reading = Reading(
        account="agents",
        judged_by="reconcile_leases",
        clock=read,
        error="no node answers",
        tried_at=FEBRUARY + 3 * MINUTE,
    )
    shown = ranges.of(story.job.replace(rentals=(line,)), reading, FEBRUARY + 4 * MINUTE)
    assert shown.least_usd == 0 < shown.most_usd


def test_rent_moves_to_its_month_once_a_read_shows_the_leases_that_an_earlier_one_lacked():
    story = service("agents")
    story.now = FEBRUARY + 2 * HOUR
    started, stopped = (story.clock.tick_at(FEBRUARY + span) for span in (-HOUR, HOUR))
    escrow = Meter(denom="uact", spent=72 * 10**6, funded=72 * 10**6)
    for times in ({"started": None}, *[{"started": started, "stopped": stopped}] * 2):
        story.sees(story.shown("1", "idle", meter=escrow, created=started, **times))
    assert story.ask(meters.spent_by_month) == {"2027-01": 36, "2027-02": 36}


def test_a_lease_that_is_released_in_arrears_has_cost_only_what_its_escrow_held():
    story = batch(account="agents")
    escrow = Meter(denom="uact", rate=60_000, since=CHAIN.tick, funded=6 * 10**6)
    story.starts("1", meter=escrow)
    story.wait(HOUR)
    story.sees(following.as_ended(story.shown("1", meter=escrow), story.clock, story.now))
    assert story.ask(meters.spent_usd) == 6


def test_a_run_that_the_guard_closes_after_an_outage_counts_against_the_runtime_until_then():
    story = batch(36)
    story.starts("a", has_disk=True)
    story.wait(HOUR)
    story.commit_to_close()
    story.sees(story.shown("a", "stopped", unseen_for=10 * MINUTE))
    assert story.job.rental("a").earlier_seconds >= 3570
