"""Every state of a job with every trigger."""

import re
from functools import partial
from pathlib import Path
from typing import get_args

import pytest

import leaseguard
from leaseguard.jobs.rules import states
from leaseguard.jobs.rules.states import Trigger, move
from leaseguard.model.activity import Closing, HookCall, LeakCheck, Resuming, Saving, Timer
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.launch import Resume
from leaseguard.model.record import Record
from leaseguard.model.times import MINUTE
from leaseguard.model.words import JobState
from leaseguard.store import layout
from tests.rules.story import START, batch

# ">" moves the job, "=" is a repeat, and "." is refused.
STATES = "admitted running pausing closing paused budget_exceeded lost resuming finished"
TABLE = {
    "billing_seen":      ("> = . . > > > . .", "running"),
    "launch_missed":     ("> . . . . . = . .", "lost"),
    "pause":             (". > = . . . . . .", "pausing"),
    "limit_near":        (". > = . . . . . .", "pausing"),
    "pause_called_off":  (". = > . . . . . .", "running"),
    "snapshot_verified": (". . > = . . . . .", "closing"),
    "hard_at":           (". > > = . . . . .", "closing"),
    "others_run_on":     (". = . > . . . . .", "running"),
    "rentals_ended":     ("> > > > . . = . .", "lost"),
    "limit_reached":     ("> > > > . = . . .", "budget_exceeded"),
    "paused":            (". > > > = . . . .", "paused"),
    "resume":            (". . . . > > > = .", "resuming"),
    "restored":          (". = . . . . . > .", "running"),
    "resume_failed":     (". . . = . . . > .", "closing"),
    "finish":            ("> > > = > > > > .", "closing"),
    "closed_to_finish":  (". . . > . . . . =", "finished"),
    "run_ended":         ("> > > > . . > . =", "finished"),
}  # fmt: skip


def cells(sign):
    return [
        (state, trigger)
        for trigger, (row, _) in TABLE.items()
        for state, cell in zip(STATES.split(), row.split(), strict=True)
        if cell == sign
    ]


RESUME = Resume(id="r", way="owner", back_to="paused", old=(), deadline=START)
ACTIVITIES = {
    "none": None,
    "timer": Timer(cause="cap", due_at=START),
    "hook call": HookCall(cause="release", due_at=START),
    "saving": Saving(cause="snapshot", due_at=START),
    "saving to close": Saving(cause="pause", due_at=START),
    "closing": Closing(cause="cap", warrant="hard_limit", due_at=START),
    "resuming": Resuming(resume=RESUME, due_at=START),
    "leak check": LeakCheck(cause="orphan", due_at=START),
}
ALLOWED = dict.fromkeys(STATES.split(), ("none",)) | {
    "running": ("none", "timer", "hook call", "saving"),
    "pausing": ("saving to close",),
    "closing": ("closing",),
    "resuming": ("resuming",),
}


def usual_activity(state):
    return ACTIVITIES[ALLOWED[state][0]]


def in_state(state, activity=None):
    story = batch()
    fields = {"state": state, "activity": activity or usual_activity(state)}
    story.job, story.now = story.job.stored().model_copy(update=fields), story.now + MINUTE
    return story


def test_the_table_has_every_state_and_trigger():
    assert set(STATES.split()) == set(get_args(JobState))
    assert set(TABLE) == set(get_args(Trigger))


@pytest.mark.parametrize(("state", "trigger"), cells(">"))
def test_a_move_is_dated_and_stored_with_one_event(state, trigger):
    story, target = in_state(state), TABLE[trigger][1]
    job = story.ask(partial(move, activity=usual_activity(target)), trigger, "a reason")
    is_new_workflow = trigger in ("pause", "resume", "resume_failed", "finish")
    assert job.activity == usual_activity(target)
    assert job.generation == story.job.generation + is_new_workflow
    assert (job.state, job.state_since, job.reason) == (target, story.now, "a reason")
    assert [(e.type, e.evidence["from"]) for e in job.unsaved] == [(f"job.{target}", state)]
    assert job.starts.runs == (trigger in ("billing_seen", "restored"))


@pytest.mark.parametrize(("state", "trigger"), cells("="))
def test_a_repeat_changes_nothing(state, trigger):
    story = in_state(state)
    assert story.ask(move, trigger, "a reason") == story.job


@pytest.mark.parametrize(("state", "trigger"), cells("."))
def test_any_other_move_is_refused(state, trigger):
    with pytest.raises(Refused, match=f"is {state}"):
        in_state(state).ask(move, trigger, "a reason")


@pytest.mark.parametrize("name", ACTIVITIES)
@pytest.mark.parametrize("state", STATES.split())
def test_a_state_takes_only_its_own_activities_and_so_does_the_store(state, name):
    job, activity = in_state(state).job, ACTIVITIES[name]
    forced = job.model_copy(update={"activity": activity})
    if name in ALLOWED[state]:
        assert (states.update(job, activity) if activity else states.end(job)) == forced
        assert layout.from_item(Job, layout.to_item(forced)).activity == activity
        return
    with pytest.raises(TypeError, match="cannot have"):
        states.update(job, activity) if activity else states.end(job)
    with pytest.raises(TypeError, match="cannot have"):
        layout.to_item(forced)


@pytest.mark.parametrize("field", ["state", "activity", "generation"])
def test_an_ordinary_change_cannot_set_what_the_moves_own(field):
    job = batch().job
    with pytest.raises(TypeError, match="only jobs/rules/states"):
        job.replace(**{field: getattr(job, field)})


def test_no_other_file_has_a_way_round_the_state_transitions():
    source = Path(leaseguard.__file__).parent
    ways = re.compile(
        r"\b(model_copy|model_construct|__setattr__|(?<!class )(?<!case )Job)\((?!\))"
    )
    found = {file.name for file in source.rglob("*.py") if ways.search(file.read_text())}
    assert found == {"states.py"}


def test_a_job_has_at_most_20_fields_of_its_own():
    assert len(Job.model_fields.keys() - Record.model_fields.keys()) <= 20
