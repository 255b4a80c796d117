"""How the page offers a remedy's steps: as a button that calls the API, a link, or a command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from leaseguard.model import links
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.remedy import Step
from leaseguard.model.times import format_duration
from leaseguard.model.words import Scope

_USD, _SPAN = r" *\$?[0-9]+(\.[0-9]{1,6})? *", r" *[0-9][0-9. dhmsDHMS]*[dhmsDHMS] *"


class Entry(NamedTuple):
    """A field of the body that a person may type over."""

    name: str
    label: str
    verb: str
    example: str  # The field is empty, so that no second tap can send a figure that nobody typed.
    pattern: str = ".*"


@dataclass(frozen=True)
class Request:
    """One call of the API. The script fills each `{name}` in from the call's answer."""

    label: str
    method: str
    path: str
    body: dict[str, Any] = field(default_factory=dict)
    scope: Scope = "jobs"
    done: str = ""  # This is said of a call that has done all by the time that it answers.
    ask: str = ""  # This is the query of the question that comes first.
    follow: str = ""  # This is the query of the outcome to wait for.
    entry: Entry | None = None


@dataclass(frozen=True)
class Offer:
    """One or more steps in a row. With no requests and no link, it is a command to copy."""

    steps: Sequence[Step]
    requests: Sequence[Request] = ()
    link: tuple[str, str] | None = None  # This is a label and an address.

    @property
    def label(self) -> str:
        first, *rest = (request.label for request in self.requests)
        later = [each[0].lower() + each[1:] for each in rest]
        return " and ".join([", ".join([first, *later[:-1]]), *later[-1:]])

    @property
    def scope(self) -> Scope:
        return "admin" if any(each.scope == "admin" for each in self.requests) else "jobs"

    @property
    def asks(self) -> bool:
        return any(each.ask for each in self.requests)

    @property
    def script(self) -> list[dict[str, Any]]:
        names = ("label", "method", "path", "body", "done", "ask", "follow")
        return [{n: getattr(each, n) for n in names if getattr(each, n)} for each in self.requests]


def offers(steps: Sequence[Step]) -> Iterator[Offer]:
    """Steps that the API can take one after the other become one button."""
    for has_request, run in groupby(steps, key=lambda step: request_of(step) is not None):
        own = list(run)
        if has_request:
            yield Offer(own, [*filter(None, map(request_of, own))])
        else:
            yield from (Offer([step], link=_link(step)) for step in own)


def request_of(step: Step) -> Request | None:
    if step.do in ("close", "protect", "unprotect"):
        return _of_rental(step)
    return (_change(step) or _order(step)) if step.job else _of_guard(step)


def _change(step: Step) -> Request | None:
    job, path = step.job, f"jobs/{step.job}"

    def change(label: str, done: str, entry: Entry | None = None, **body: object) -> Request:
        return Request(label, "PATCH", path, body, done=f"Job {job} {done}.", entry=entry)

    match step.do:
        case "raise" if step.usd:
            return change(
                f"Raise cap to {say_usd(step.usd).removesuffix('.00')}",
                "has a cap of ${cap_usd}",
                Entry("cap_usd", "New cap in all", "Raise", f"Dollars, such as {step.usd:f}", _USD),
                cap_usd=format_usd(step.usd),
                raise_only=True,
            )
        case "extend" if step.runtime:
            span = format_duration(step.runtime)
            return change(
                f"Extend to {span}",
                "has a runtime of {max_runtime}",
                Entry("max_runtime", "New runtime in all", "Extend", f"Such as {span}", _SPAN),
                max_runtime=span,
                raise_only=True,
            )
        case "amend" if step.changes and "recover" in step.changes:
            return change("Turn recovery on", "is run again if it is lost", None, **step.changes)
        case "amend" if step.changes:
            return change("Clear its failures", "counts its failures afresh", None, **step.changes)
        case "bind":
            done = f"has {step.rental} under its limits"
            return change(f"Add to job {job}", done, rentals=[step.rental], by_hand=True)
        case "release":
            done = f"has let {step.rental} go, which is now under no limit"
            return change(f"Release {step.rental}", done, release=[step.rental])
    return None


def _order(step: Step) -> Request | None:
    deed = links.to(do=step.do, job=step.job, discard=_flag(step.discard), to=step.account)
    ask = deed + "&accept=true" * step.accept

    def order(label: str, *, asks: bool = False, **body: object) -> Request:
        path, follow = f"jobs/{step.job}/{step.do}", deed + "&earlier={snapshot}"
        return Request(label, "POST", path, body, ask=ask * asks, follow=follow)

    match step.do:
        case "resume":
            label = "Resume on a new rental" if step.new_rentals else "Resume"
            return order(label, new_rentals=step.new_rentals)
        case "collect":
            return order("Start it briefly")
        case "snapshot":
            label = "Accept its files" if step.accept else "Take a snapshot"
            return order(label, asks=step.accept, accept=step.accept)
        case "pause":
            label = "Accept its files and pause" if step.accept else "Pause"
            return order(label, asks=True, accept=step.accept)
        case "move":
            return order(f"Move to {step.account}", asks=True, account=step.account)
        case "finish":
            return order("End for good", asks=True, discard=step.discard)
    return None


def _of_rental(step: Step) -> Request:
    path, name = f"accounts/{step.account}/rentals/{step.rental}", f"{step.account}/{step.rental}"
    if step.do == "close":
        deed = links.to(
            do="close", account=step.account, rental=step.rental, discard=_flag(step.discard)
        )
        label, body = "Close and erase" if step.discard else "Close", {"discard": step.discard}
        return Request(label, "POST", f"{path}/close", body, "admin", ask=deed, follow=deed)
    if step.do == "unprotect":
        done = f"{name} is no longer protected, unless the config names it."
        ask = links.to(do="unprotect", account=step.account, rental=step.rental)
        return Request(
            "Unprotect", "DELETE", f"{path}/protection", scope="admin", done=done, ask=ask
        )
    done, entry = (
        f"{name} is protected from the rules.",
        Entry("note", "Keep it, as", "Protect", "What it is for"),
    )
    note = {"note": "ours"}
    return Request("Protect", "PUT", f"{path}/protection", note, "admin", done, entry=entry)


def _of_guard(step: Step) -> Request | None:
    match step.do:
        case "snooze":
            done = "Its reminders stop for a day, unless it gets worse. Limits still apply."
            return Request("Snooze", "POST", f"findings/{step.finding}/snooze", {}, "admin", done)
        case "hold":
            label, done = "Lift the hold", "The hold is off."
            if step.on:
                label, done = "Put the guard on hold", "The hold is on, so no limit is kept."
            ask = links.to(do="hold", on=_flag(bool(step.on)))
            return Request(label, "PUT", "hold", {"on": step.on}, "admin", done, ask)
        case "release-brake":
            path, done = f"accounts/{step.account}/brake", f"The brake of {step.account} is off."
            ask = links.to(do="release-brake", account=step.account)
            return Request("Release the brake", "DELETE", path, {}, "admin", done, ask)
        case "tenants set" if step.usd:
            label = f"Raise {step.tenant}'s monthly cap to {say_usd(step.usd).removesuffix('.00')}"
            done = f"Tenant {step.tenant} has a monthly cap of ${{monthly_cap_usd}}."
            body = {"monthly_cap_usd": format_usd(step.usd)}
            return Request(label, "POST", f"tenants/{step.tenant}/raise", body, "admin", done)
    return None


def _link(step: Step) -> tuple[str, str] | None:
    match step.do:
        case "why" | "job" | "snapshots list":
            label = f"Open job {step.job}" if step.job else f"Open {step.rental}"
            return label, links.to_subject(step.account, step.job, step.rental)
        case "status":
            return "See the rentals", links.to(view="find", list="rentals")
        case "findings":
            return "See the findings", links.to(view="find", list="findings")
    return None


def _flag(is_set: bool) -> str | None:
    return "true" if is_set else None
