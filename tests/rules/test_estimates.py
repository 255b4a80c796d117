"""The estimates that a short job history gives."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaseguard.budgets.rules import estimates
from leaseguard.model.quote import Baseline, QuoteRequest, Sample


def quoted(jobs, startup=None, frames=100, **more):
    """Returns the quote for a history given as pairs of frames and seconds."""
    rest = {"job": "a", "startup_seconds": startup, "estimated_usd": 0, "actual_usd": 0}
    samples = [Sample(units_per_pod=n, seconds_per_pod=seconds, **rest) for n, seconds in jobs]
    asked = QuoteRequest(
        account="render", work={"frames": frames}, signature=None, gpu="gpu", **more
    )
    return estimates.estimate(
        asked, Baseline(id="b", signature=None, gpu="gpu", samples=samples), Decimal(3)
    )


def test_the_pace_is_a_geometric_mean_that_leaves_out_a_slow_host():
    estimate = quoted([(10, 190), (10, 200), (10, 200), (10, 210), (10, 900)], startup=100)
    assert estimates.arithmetic(estimate)[1].startswith("9.97491 s a unit, from the geometric mean")


def test_start_up_is_fitted_from_jobs_of_different_sizes_despite_a_slow_host():
    for startup in (20, 300):
        jobs = [(frames, startup + 10 * frames) for frames in (20, 50, 100, 400)]
        estimate = quoted([*jobs, (200, 6000)])
        assert float(estimate.startup_seconds) == pytest.approx(startup, rel=0.3)
        assert float(estimate.seconds) == pytest.approx(startup + 1000, rel=0.05)


def test_one_job_that_did_no_work_does_not_shrink_the_next_cap():
    def pace(*seconds):
        return quoted(
            [(10, each) for each in seconds], fallback_seconds_per_unit=60
        ).seconds_per_unit

    assert [pace(1), pace(1, 300), pace(1, 300, 300), pace(20, 20, 20)] == [60, 30, 30, 2]


def test_jobs_of_one_size_say_nothing_of_start_up():
    assert quoted([(100, 1300), (110, 1400), (120, 1500)]).startup_seconds == 0


EXTREME_JOBS = st.tuples(
    st.sampled_from(["1e-9", "1", "2", "1e15"]), st.sampled_from(["0.001", "1", "2", "1e8"])
)


@given(st.lists(EXTREME_JOBS, min_size=1, max_size=30), st.sampled_from([None, 0, 10**6]))
def test_any_history_gives_an_estimate(jobs, startup):
    assert quoted(jobs, startup, frames="1e-6").seconds > 0
