"""Runs the incidents side by side, and prints what the stack says happened."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from leaseguard.model.documents import EventPage, PublicEvent
from leaseguard.runtime.config_file import build_config
from leaseguard_local.demo.incidents import FINALE, INCIDENTS, with_rules
from leaseguard_local.demo.stage import Outcome, Stage, WrongOutcome
from leaseguard_local.simulated import ALL_ACCOUNTS, simulated
from leaseguard_local.stack import LocalStack, local_stack

PASS_SECONDS = 4
# The timeline shows these events, and those that alert people. GET /v1/events has the rest.
_TOLD = {
    "deposit.confirmed",
    "job.amended",
    "job.armed",
    "job.crashed",
    "job.lost",
    "job.paused",
    "job.pausing",
    "job.resuming",
    "job.running",
    "job.snapshot_failed",
    "job.snapshot_verified",
}
Incident = Callable[[Stage], Outcome]
Feed = Iterator[list[PublicEvent]]


def run_demo(
    out: Console,
    incidents: Sequence[Incident] = INCIDENTS,
    finale: Incident = FINALE,
    *,
    alerts: bool = False,
) -> bool:
    """Returns whether every outcome was right."""
    started = time.monotonic()
    with ExitStack() as running:
        out.print("Deploying template.yaml on a local AWS, with simulated providers.")
        providers = running.enter_context(simulated())
        providers.runpod.quotas = None  # Fifteen times the usual passes would use up the quotas.
        providers.vast.settings.has_gaps, providers.vast.settings.status_lag = False, PASS_SECONDS
        folder = running.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        aws = running.enter_context(ExitStack())
        stack = aws.enter_context(local_stack())
        providers.grant(stack.akash_address)
        stack.push(build_config(with_rules(providers.settings(ALL_ACCOUNTS))), providers.secrets())
        stack.run_passes()
        headers = {"authorization": f"Bearer {stack.issue_token()}"}
        # Each concurrent call starts a Lambda, and ten cold starts would delay the passes.
        few = httpx.Limits(max_connections=2)
        api = running.enter_context(
            httpx.Client(base_url=stack.api, headers=headers, timeout=60, limits=few)
        )
        stage = Stage(providers, api, emails=[], folder=Path(folder), kill_guard=aws.close)

        out.print(f"Its passes run every {PASS_SECONDS} seconds here, and each minute on AWS.")
        outcomes = _play(out, stack, stage, incidents, finale, _feed(stage) if alerts else None)
        if alerts:
            out.rule("Alerts, as sent")
            for email in stage.emails:
                out.print(Text(email.subject, "bold"), Padding(Text(email.body), (0, 0, 1, 2)))

    out.rule("What leaseguard did")
    verdicts = Table.grid(Column(no_wrap=True), Column(no_wrap=True), Column(), padding=(0, 2))
    for outcome, incident in outcomes.items():
        error = outcome.exception()
        verdict = Text("WRONG", "bold red") if error else Text("ok", "green")
        verdicts.add_row(verdict, _title(incident), Text(str(error or outcome.result().brief)))
    right = sum(outcome.exception() is None for outcome in outcomes)
    sent = f"{len(stage.emails)} e-mails and {len(providers.slack.received)} Slack messages"
    seconds = time.monotonic() - started
    out.print(verdicts)
    out.print(f"\n{right} of {len(outcomes)} ended as they should, in {seconds:.0f} seconds.")
    out.print(f"It sent {sent}." + " `leaseguard demo --alerts` shows them." * (not alerts))
    return right == len(outcomes)


def _title(incident: Incident) -> str:
    return incident.__name__.replace("_", " ").capitalize()


def _play(
    out: Console,
    stack: LocalStack,
    stage: Stage,
    incidents: Sequence[Incident],
    finale: Incident,
    feed: Feed | None,
) -> dict[Future[Outcome], Incident]:
    out.rule("Incidents, as each ends")
    pool = ThreadPoolExecutor(len(incidents))
    outcomes = {pool.submit(incident, stage): incident for incident in incidents}
    try:
        with out.status("") as status:
            pending = set(outcomes)
            while pending:
                status.update(f"{len(pending)} incidents under way")
                ended, pending = wait(pending, timeout=PASS_SECONDS)
                _advance(out, stack, stage, feed)
                for outcome in ended:
                    _tell(out, outcomes[outcome], outcome)
            status.update("One last incident, with the guard shut down")
            outcomes[last := pool.submit(finale, stage)] = finale
            _tell(out, finale, last)
    finally:
        stage.over.set()
        pool.shutdown()
    return outcomes


def _tell(out: Console, incident: Incident, outcome: Future[Outcome]) -> None:
    try:
        told = Text(outcome.result().told)
    except WrongOutcome as error:
        told = Text(f"WRONG: {error}", "bold red")
    out.print(Text(str(incident.__doc__), "bold"), Padding(told, (0, 0, 1, 2), expand=False))


def _advance(out: Console, stack: LocalStack, stage: Stage, feed: Feed | None) -> None:
    stack.run_passes()
    stage.emails.extend(stack.new_emails())
    lines = Table.grid(Column(no_wrap=True, style="dim"), Column(), padding=(0, 2))
    for event in next(feed) if feed else ():
        if event.type in _TOLD or (event.alert != "none" and event.type != "finding.resolved"):
            style = {"urgent": "red", "normal": "yellow", "none": ""}[event.alert]
            lines.add_row(f"{event.at:%H:%M:%S}", Text(event.message, style))
    if lines.rows:
        out.print(lines)


def _feed(stage: Stage) -> Feed:
    after = "0"
    while True:
        page = EventPage.model_validate(stage.call("GET", "/events", after=after))
        after = page.next
        yield page.events
