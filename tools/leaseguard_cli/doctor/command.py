"""Running all checks side by side, so that a slow or broken check hides no other."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

import typer
from rich.text import Text

from leaseguard.model.chat import TITLES
from leaseguard.model.verdict import Verdict, failed, sentence
from leaseguard_cli.deploying.stack import DEFAULT, Stack, find_stack
from leaseguard_cli.doctor import channels, workings
from leaseguard_cli.exits import Exit, as_guard_error
from leaseguard_cli.options import Json, StackName
from leaseguard_cli.terminal import Prose, err, print_json, show

Check = Callable[[], Iterable[Verdict]]

_STYLES = {"ok": "green", "off": "dim", "warning": "yellow", "failed": "bold red"}


def doctor(
    stack: StackName = DEFAULT,
    alert: Annotated[bool, typer.Option(help="Send a test alert down each channel.")] = True,
    json: Json = False,
) -> None:
    """Check keys, grants, channels and passes, and give the fix for what fails. Exit 1 if any."""
    with err.status(f"Checking stack {stack}"), ThreadPoolExecutor(8) as pool:
        checks = _checks(find_stack(stack), alert)
        verdicts = [each for found in pool.map(_run, checks.items()) for each in found]
    failures = sum(verdict.result == "failed" for verdict in verdicts)
    if json:
        print_json({"stack": stack, "well": not failures, "checks": verdicts})
    else:
        for verdict in verdicts:
            _show(verdict)
        warnings = sum(verdict.result == "warning" for verdict in verdicts)
        total = f"\nFailures: {failures}. Warnings: {warnings}."
        show(Prose(total, "bold red" if failures else "green"))
    raise typer.Exit(Exit.TROUBLE if failures else Exit.WELL)


def _checks(stack: Stack, alert: bool) -> dict[str, Check]:
    guard = stack.guard
    checks: dict[str, Check] = {"config": partial(workings.config, guard)}
    for name in guard.config.accounts:
        checks[name] = guard.provider_of(name).checks
    return checks | {
        "e-mail": partial(channels.email, stack, alert),
        **{title: partial(channels.chat, guard, chat, alert) for chat, title in TITLES.items()},
        "webhook": partial(channels.webhook, guard, alert),
        "API": partial(workings.api, stack),
        "passes": partial(workings.passes, stack),
        "alarms": partial(workings.alarms, stack),
        "memory": partial(workings.memory, guard),
        "hold": partial(workings.hold, guard),
        "Lambda quota": workings.concurrency,
    }


def _run(named: tuple[str, Check]) -> list[Verdict]:
    subject, check = named
    verdicts: list[Verdict] = []
    try:
        for verdict in check():
            verdicts.append(verdict)  # Adding them one by one keeps those before a failure.
    except Exception as error:  # noqa: BLE001 - An unexpected one is raised again.
        fix = "Fix that (`leaseguard config push` stores secrets again), and run this again."
        why = sentence(f"it could not be checked: {as_guard_error(error)}")
        verdicts.append(failed(subject, why, fix))
    return verdicts


def _show(verdict: Verdict) -> None:
    label = Text(f"{verdict.result:9}", _STYLES[verdict.result])
    show(Prose(f"{verdict.subject}: {verdict.detail}", indent=len(label), label=label))
    if verdict.fix:
        show(Prose(verdict.fix, "cyan", indent=len(label)))
