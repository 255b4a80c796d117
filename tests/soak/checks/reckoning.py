"""Final checks that, after the faults stop, all due closes and deliveries happen."""

import html
import json
import traceback

from botocore.exceptions import ClientError

from leaseguard.model.errors import RemoteError
from leaseguard.store.layout import text_of
from tests.harness.world import Crash


def loose_ends(world, truth, claims):
    """Lists (promise, unfinished work). The seed runs until none is left or time is up."""
    for job in claims.jobs.values():
        wish = None if job.policy else truth.wishes[job.id]
        if job.state in ("closing", "resuming") or (job.state == "pausing" and wish.hard):
            yield 4, f"{job.id} is still {job.state}"
        if job.next_run and job.state != "pausing":
            yield 4, f"{job.id} is still to be run again"
        for rented in wish.rentals if wish else ():
            yield from _rental_ends(job, rented, claims)
    for record in claims.records.values():
        if record.activity:
            yield 4, f"{record.id} is still being closed"
    yield from _undelivered(world, claims)


def _rental_ends(job, rented, claims):
    if claims.meters(rented) and not rented.billing:
        yield 3, f"{rented.id} has stopped, and {job.id} still meters it"
    if not (rented.billing and rented.told) or claims.meters(rented):
        return
    if rented.account != job.account and not rented.is_known:
        return  # It was deployed where its job is not, so it is an orphan.
    if job.state != "finished":
        yield 6, f"{rented.id} bills, and {job.id} does not meter it"
    elif claims.told("rental.left_running", rented.id):
        if not (rented.has_disk or rented.wish.method):
            yield 4, f"{rented.id} holds no state, and was left running"
    elif rented.started_at <= job.state_since.timestamp() or rented.launched_by_guard:
        yield 4, f"{job.id} has finished, and {rented.id} still bills"


def _undelivered(world, claims):
    taken = {call["id"]: call["data"] for call in world.webhook.calls}
    delivered, owed = (
        sorted(event for event in events if event[0] not in ("token.issued", "config.pushed"))
        for events in (
            [(e["type"], e["message"]) for e in taken.values()],
            [(event.type, event.message) for event in claims.events],
        )
    )
    if delivered != owed:
        yield 7, f"the webhook has {len(delivered)} of {len(owed)} events"
    emails, slack = world.topic.emails, html.unescape("\n".join(world.slack_texts()))
    yield from (
        (7, f"Slack lacks {e.subject}") for e in emails if e.for_chats and e.body not in slack
    )
    mailbox = "\n".join(email.body for email in emails)
    latest = {e.evidence.get("finding") or n: e for n, e in enumerate(claims.events)}
    for event in latest.values():
        if event.alert == "none" or event.type == "finding.resolved":
            continue
        # An e-mail describes a finding as it is when sent, so its words may differ.
        topic = f"{event.evidence.get('kind')} on {event.account}".replace("_", " ")
        since = (email for email in emails if email.at >= event.at.timestamp() - 0.001)
        if event.message not in mailbox and not any(topic in email.subject for email in since):
            yield 7, f"no e-mail says: {event.message}"


def check_the_record(world, truth, claims, owner, faults, story):
    for rented in truth.rentals.values():
        if rented.closed_by_guard:
            told = any(
                rented.id in (event.rental, *event.evidence.get("rentals", ()))
                or (rented.wish and event.job == rented.wish.id)
                or (rented.use and rented.id in str(event.job))
                for event in claims.events
                if event.type.endswith((".closing", ".closing_more"))
            )
            story.require(told, 7, f"the close of {rented.id} has no event")
    for function, error in world.failures:
        injected = isinstance(error, ClientError) and "Throttling" in str(error)
        expected = injected or isinstance(error, Crash | RemoteError)
        trace = "" if expected else "".join(traceback.format_exception(error))
        story.require(expected, 7, f"{function} raised {trace}")
    story.require(("WatchSpend", "table") not in faults.callers, 8, "watch_spend used the table")
    reached = {what for function, what in faults.callers if function == "TickBudgets"}
    story.require(reached == {"table"}, 8, "tick_budgets called a provider")
    places = {
        "log": world.log.getvalue() + "".join(str(error) for _, error in world.failures),
        "table": " ".join(f"{item} {text_of(item)}" for item in world.deployment.table.items()),
        "webhook": json.dumps(world.webhook.calls),
        "alerts": str(world.topic.emails) + str(world.slack_texts()),
        "answers": json.dumps(owner.answers),
        "workflow history": str([run.history for run in world.workflows.executions.values()]),
    }
    for place, text in places.items():
        leaked = sorted(secret for secret in world.planted if secret in text)
        story.require(not leaked, 9, f"{leaked} is in the {place}")
