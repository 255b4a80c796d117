"""The budget of calls, and what samples add up to."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaseguard.model.times import HOUR, MINUTE, SECOND
from leaseguard.model.workload import NO_TELEMETRY, Sample
from leaseguard.providers.runpod.wire import SinglePod
from leaseguard.workloads.rules import samples
from leaseguard_pod.usage.quiet import QuietCount, Usage
from tests.rules.story import START

RUN, LONG_AGO = Decimal(1), START - 24 * HOUR
BUSY, QUIET, MISSING = 90, 0, None


def pods(count):
    facts = {"has_agent": False, "tells_unused": True, "ends_unused": True, "ends_crashing": False}
    return [
        samples.Candidate(f"p{n:03}", RUN, LONG_AGO, Decimal(n), LONG_AGO, **facts)
        for n in range(count)
    ]


def play(candidates, minutes, use):
    """Yields the time, the sampled ids and the telemetry after each pass."""
    telemetry = NO_TELEMETRY
    for minute in range(minutes):
        now = START + minute * MINUTE
        choice = samples.choose(candidates, telemetry, now, is_extra=False)
        uses = {id_: use(id_, minute) for id_ in choice.ids}
        taken = {
            id_: Sample(RUN, now, True, now - LONG_AGO, gpu_percent=gpu, cpu_percent=0)
            for id_, gpu in uses.items()
        }
        telemetry = samples.add(choice, candidates, taken, now, is_extra=False)
        yield now, choice.ids, telemetry


@pytest.mark.parametrize(("count", "idle"), [(1, 0), (100, 0), (500, 0), (30, 3), (40, 40)])
def test_the_budget_holds_and_each_covered_pod_has_its_turn(count, idle):
    candidates, last_at = pods(count), {}
    quiet = {each.id for each in candidates[count - idle :]}
    for now, ids, telemetry in play(candidates, 45, lambda id_, _: QUIET if id_ in quiet else BUSY):
        assert len(set(ids)) == len(ids) <= 10
        last_at |= dict.fromkeys(ids, now)
        covered = [each.id for each in candidates if telemetry.covers(each.id)]
    assert all(now - last_at[id_] <= 10 * MINUTE for id_ in covered)
    assert candidates[-1].id in covered or idle > 7
    assert len(covered) == min(count, 100) or idle > 7
    assert sum(not each.is_waiting for each in telemetry.suspects.values()) <= min(idle, 10)


def test_more_idle_pods_than_can_be_followed_are_each_found_in_turn():
    candidates = [each._replace(ends_unused=False) for each in pods(12)]
    *_, (_, _, telemetry) = play(candidates, 140, lambda *_: QUIET)
    assert [each.quiet.is_proven for each in telemetry.suspects.values()] == [True] * 12


@given(
    st.lists(
        st.tuples(st.sampled_from([BUSY, QUIET, QUIET, MISSING]), st.integers(1, 50)), max_size=8
    )
)
def test_an_idle_time_has_no_busy_sample_no_long_gap_and_few_missing(stretches):
    trace = [use for use, minutes in stretches for _ in range(minutes)]
    for now, _, telemetry in play(pods(1), len(trace), lambda _, minute: trace[minute]):
        suspect = telemetry.suspects.get("p000")
        if suspect and samples.lasted(suspect.idle):
            span = trace[(suspect.idle.since - START) // MINUTE : (now - START) // MINUTE + 1]
            assert BUSY not in span
            assert "?" * 6 not in "".join("?" if use is None else "." for use in span)
            assert span.count(QUIET) >= 0.9 * (suspect.idle.last_at - suspect.idle.since) / MINUTE


@pytest.mark.parametrize(
    ("runtime", "is_up", "is_quiet"),
    [
        (None, False, None),
        ({}, None, None),
        ({"uptime": 5}, True, None),
        ({"uptime": 5, "gpus": [{"util": 0}, {"util": 4}]}, True, True),
        ({"uptime": 5, "gpus": [{"util": 0}, {"util": 5}]}, True, False),
        ({"uptime": 5, "gpus": [{"util": 0}, {}]}, True, None),
        ({"uptime": 5, "gpus": [{"util": 0}]}, True, None),
        ({"uptime": 5, "gpus": [{"util": 0}, {"util": -1}]}, True, None),
        ({"uptime": 5, "gpus": [{"util": 0}] * 2, "cpu": {"util": 70}}, True, False),
        ({"uptime": "soon", "gpus": 3}, None, None),
    ],
)
def test_a_runtime_that_says_too_little_is_never_quiet(runtime, is_up, is_quiet):
    pod = {"id": "a", "status": "RUNNING", "createdAt": START, "gpu": {"count": 2}}
    sample = SinglePod.model_validate(pod | {"runtime": runtime}).to_sample(RUN, START)
    assert (sample.is_up, samples.is_quiet(sample)) == (is_up, is_quiet)


def test_an_uptime_that_lags_is_no_restart():
    (candidate,), telemetry = pods(1), NO_TELEMETRY
    candidate = candidate._replace(up_since=START)
    for minute, lag in enumerate([0, 40, 5, 55, 0, 50], 2):
        now = START + minute * MINUTE
        choice = samples.choose([candidate], telemetry, now, is_extra=False)
        sample = Sample(RUN, now, True, now - START - lag * SECOND, gpu_percent=BUSY)
        telemetry = samples.add(choice, [candidate], {"p000": sample}, now, is_extra=False)
    assert telemetry.suspects["p000"].failures.times == ()


@pytest.mark.parametrize(
    ("change", "seconds"),
    [
        (lambda at: {}, 3590),
        (lambda at: {"gpu_percent": 5 * (at == 3000)}, 590),
        (lambda at: {"cpu_seconds": at * 0.25}, 0),
        (lambda at: {"moved_bytes": at * 150_000}, 0),
        (lambda at: {"is_attended": at == 3600}, 0),
        (lambda at: {"gpu_percent": None}, None),
        (lambda at: {"cpu_seconds": None}, None),
        (lambda at: {"gpu_percent": None if 1000 < at < 1400 else 0}, 2200),
        (lambda at: {"gpu_percent": None if at % 200 > 100 else 0}, range(600)),
    ],
    ids=["idle", "a burst", "cpu", "traffic", "typing", "no gpu", "no cgroup", "a gap", "flicker"],
)
def test_the_agents_count_of_quiet(change, seconds):
    count = QuietCount()
    for at in range(0, 3601, 10):
        count.add(
            Usage(
                **{"at": at, "gpu_percent": 0, "cpu_seconds": at * 0.1, "moved_bytes": at}
                | change(at)
            )
        )
    assert count.seconds(3600) in (seconds if isinstance(seconds, range) else [seconds])
