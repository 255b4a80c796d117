"""Settlement by a running total, in cases that the fault simulation has found."""

from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

from leaseguard.budgets.rules import charges
from leaseguard.budgets.rules.metering.runs import Span
from leaseguard.model.charge import Billed
from leaseguard.model.rental import Meter, Rental, RentalRecord, Traffic
from leaseguard.model.times import WALL_CLOCK
from leaseguard.rentals.rules import totals

RATE = Decimal("0.01")
FEBRUARY = WALL_CLOCK.tick_at(datetime(2027, 2, 1, tzinfo=UTC))
at = WALL_CLOCK.time_at


def record(span, state="stopped", started=0, **more):
    meter = Meter(rate=RATE * (state == "billing"))
    facts = {"is_undated": True, "run_rate_usd": RATE, "started": started}
    seen = Rental(id="1", kind="instance", state=state, meter=meter, **facts)
    own = tuple(charges.of("job", span))
    return RentalRecord(account="spot", id="1", known_since=at(0), seen=seen, charges=own, **more)


def settled(record, usd, tick, **more):
    total = Billed(compute_usd=usd, disk_usd=0, **more)
    for _ in range(2):
        record = totals.settle(record, total, "key", at(tick))
    amounts = [charge.settled for charge in record.charges if charge.settled]
    return [(each.least_usd, each.usd + each.margin.above_usd) for each in amounts]


def test_a_total_does_not_say_which_month_the_doubt_was_in():
    start = FEBRUARY - 100
    (january, _) = settled(
        record(Span(start, start, start + 50, start + 200, RATE), job="job"), 1, FEBRUARY + 400
    )
    assert january == (0, 1)


def test_the_rest_between_two_runs_is_not_taken_off_the_first():
    start = FEBRUARY + 1000
    left = record(Span(start, start, start, start + 200, RATE), "billing", start + 500)
    ((_, most),) = settled(left, Decimal("1.5"), start + 600)
    assert most >= Decimal("1.5")


def test_a_run_is_filed_though_its_job_has_gone_back_to_a_provider_with_an_hourly_bill():
    start = FEBRUARY + 1000
    earlier = record(Span(start, start, start, start, RATE), billed_until=at(start))
    new = [("1", each) for each in charges.of("job", Span(start, start, start, start + 9, RATE))]
    job = SimpleNamespace(spend=SimpleNamespace(new_charges=new))
    assert charges.file(earlier, job).charges


def test_a_bill_says_nothing_of_time_that_is_still_to_come():
    start = FEBRUARY + 1000
    young = record(Span(start, start, start, start + 200, RATE), "billing", start, job="job")
    assert settled(young, Decimal("0.5"), start + 150) == []


def test_traffic_that_no_read_saw_is_counted_across_a_months_end():
    start = FEBRUARY - 100
    ended = record(Span(start, start + 200, start + 200, start + 200, RATE), "ended", job="job")
    assert settled(ended, 2, FEBRUARY + 400, traffic_usd=5) == [(1, 1), (6, 6)]


def test_an_instance_that_was_left_behind_may_have_run_for_somebody_else():
    start = FEBRUARY + 1000
    span = Span(start, start + 20, start + 100, start + 200, RATE)
    ((least, most),) = settled(record(span, is_left=True, released_from="job"), 1, start + 600)
    assert (least, most) == (Decimal("0.2"), 1)


def test_nor_has_it_run_all_along_if_it_is_found_running():
    start = FEBRUARY + 1000
    left = record(Span(start, start, start, start + 200, RATE), "billing", start, is_left=True)
    ((_, most),) = settled(left, Decimal("1.5"), start + 400)
    assert most >= Decimal("1.5")


def test_traffic_that_first_shows_in_a_later_run_may_be_the_jobs():
    start = FEBRUARY + 1000
    left = record(Span(start, start, start, start + 20, RATE), "billing", start + 500, is_left=True)
    free, paid = (Traffic(usd=usd, usd_per_gb=1, used_gb=0) for usd in (0, 5))
    stopped = left.seen.replace(state="stopped", traffic=free)
    left = left.replace(seen=left.seen.replace(traffic=paid)).with_late_traffic(stopped)
    ((least, most),) = settled(left, Decimal("1.2"), start + 600, traffic_usd=5)
    assert least < 1 < 5 < most
