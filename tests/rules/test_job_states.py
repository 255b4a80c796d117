"""Every state of a job with every trigger."""

from typing import get_args

import pytest

from leaseguard.jobs.rules.states import Trigger, move
from leaseguard.model.errors import Refused
from leaseguard.model.job import JobState
from leaseguard.model.times import MINUTE
from tests.rules.story import batch

# ">" moves the job, "=" is a repeat, and "." is refused.
STATES = "admitted running pausing closing paused budget_exceeded lost resuming finished"
TABLE = {
    "billing_seen":      ("> = . . > > > . .", "running"),
    "launch_missed":     ("> . . . . . = . .", "lost"),
    "pause":             (". > = . . . . . .", "pausing"),
    "pause_called_off":  (". = > . . . . . .", "running"),
    "snapshot_verified": (". . > = . . . . .", "closing"),
    "hard_at":           (". > > = . . . . .", "closing"),
    "others_run_on":     (". = . > . . . . .", "running"),
    "rentals_ended":     ("> > > > . . = . .", "lost"),
    "limit_reached":     ("> > > > . = . . .", "budget_exceeded"),
    "paused":            (". . > > = . . . .", "paused"),
    "resume":            (". . . . > > > = .", "resuming"),
    "restored":          (". = . . . . . > .", "running"),
    "resume_failed":     (". . . = . . . > .", "closing"),
    "finish":            ("> > > = > > > > .", "closing"),
    "closed_to_finish":  (". . . > . . . . =", "finished"),
}  # fmt: skip


def cells(sign):
    return [
        (state, trigger)
        for trigger, (row, _) in TABLE.items()
        for state, cell in zip(STATES.split(), row.split(), strict=True)
        if cell == sign
    ]


def in_state(state):
    story = batch()
    story.job, story.now = story.job.stored().but(state=state), story.now + MINUTE
    return story


def test_the_table_has_every_state_and_trigger():
    assert set(STATES.split()) == set(get_args(JobState))
    assert set(TABLE) == set(get_args(Trigger))


@pytest.mark.parametrize(("state", "trigger"), cells(">"))
def test_a_move_is_dated_and_stored_with_one_event(state, trigger):
    story, target = in_state(state), TABLE[trigger][1]
    job = story.ask(move, trigger, "a reason")
    assert (job.state, job.state_since, job.reason) == (target, story.now, "a reason")
    assert [(e.type, e.evidence["from"]) for e in job.unsaved] == [(f"job.{target}", state)]
    assert job.runs == (trigger in ("billing_seen", "restored"))


@pytest.mark.parametrize(("state", "trigger"), cells("="))
def test_a_repeat_changes_nothing(state, trigger):
    story = in_state(state)
    assert story.ask(move, trigger, "a reason") == story.job


@pytest.mark.parametrize(("state", "trigger"), cells("."))
def test_any_other_move_is_refused(state, trigger):
    with pytest.raises(Refused, match=f"is {state}"):
        in_state(state).ask(move, trigger, "a reason")
