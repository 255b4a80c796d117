"""One method for each route of the API."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, JsonValue, ValidationError

from leaseguard.model.account import InventoryReport
from leaseguard.model.controls import CloseOrder, HoldRequest, Protection, Snooze
from leaseguard.model.documents import (
    AccuracyReport,
    Admission,
    BrakeStatus,
    EventPage,
    FindingPage,
    FindingStatus,
    HoldStatus,
    InventoryStatus,
    IssuedToken,
    JobPage,
    JobStatus,
    PublicEvent,
    QuoteStatus,
    RentalStatus,
    Report,
    SnapshotDownload,
    SnapshotList,
    SnapshotStatus,
    Status,
    Story,
    SubjectKind,
    TenantStatus,
    TokenList,
    TokenStatus,
)
from leaseguard.model.errors import BadInput, GuardError, explain
from leaseguard.model.job import Amendment, Finish, JobKind, JobState, Registration
from leaseguard.model.quote import QuoteRequest
from leaseguard.model.tenant import TenantTerms
from leaseguard.model.times import MINUTE, utcnow
from leaseguard.model.token import Scope, TokenRequest
from leaseguard_client import downloads
from leaseguard_client.connection import Connection, from_environment

D = TypeVar("D", bound=BaseModel)
Amount = Decimal | str | int
Span = timedelta | str  # such as "4h"

POLL_SECONDS = 2


class Unsettled(GuardError):
    """A wait ran out of time. The guard goes on with the work."""


class Client:
    """Calls that are safe to repeat are retried. Lists come whole, however many pages they take."""

    def __init__(self, url: str, token: str) -> None:
        self._connection = Connection(url, token)
        self._call = self._connection.call

    @classmethod
    def from_environment(cls) -> Self:
        """By LEASEGUARD_URL and LEASEGUARD_TOKEN."""
        if found := from_environment():
            return cls(*found)
        raise BadInput("LEASEGUARD_URL and LEASEGUARD_TOKEN: are not set; export both")

    @property
    def url(self) -> str:
        return self._connection.url

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    # Jobs

    def register(
        self,
        job: str,
        *,
        account: str,
        kind: JobKind,
        cap_usd: Amount | None = None,
        max_runtime: Span | None = None,
        tenant: str | None = None,
        quote: str | None = None,
        rentals: Sequence[str] = (),
        expect: Mapping[str, str] | None = None,
        snapshot: Mapping[str, Any] | None = None,
        limit_wins: bool | None = None,
        launch: Mapping[str, Any] | None = None,
    ) -> Admission:
        """Before launch or after. Give the pod the answer's `pod_env`."""
        body = checked(
            Registration,
            account=account,
            kind=kind,
            cap_usd=cap_usd,
            max_runtime=max_runtime,
            tenant=tenant,
            quote=quote,
            rentals=rentals,
            expect=expect,
            snapshot=snapshot,
            limit_wins=limit_wins,
            launch=launch,
        )
        return self._call(Admission, "PUT", _path("jobs", job), body)

    def amend(
        self,
        job: str,
        *,
        cap_usd: Amount | None = None,
        max_runtime: Span | None = None,
        rentals: Sequence[str] = (),
        expect: Mapping[str, str] | None = None,
    ) -> JobStatus:
        """Sets a limit, higher or lower, or adds rentals."""
        body = checked(
            Amendment, cap_usd=cap_usd, max_runtime=max_runtime, rentals=rentals, expect=expect
        )
        return self._call(JobStatus, "PATCH", _path("jobs", job), body)

    def attempt(self, job: str) -> Admission:
        """Before a retry: a fresh `pod_env`. Raises Refused when the cap is spent."""
        return self._call(Admission, "POST", _path("jobs", job, "attempts"), repeatable=False)

    def pause(self, job: str) -> JobStatus:
        """Starts snapshot, then close. `wait` gives the outcome, as for the next three."""
        return self._call(JobStatus, "POST", _path("jobs", job, "pause"))

    def resume(self, job: str) -> JobStatus:
        return self._call(JobStatus, "POST", _path("jobs", job, "resume"))

    def snapshot(self, job: str) -> JobStatus:
        return self._call(JobStatus, "POST", _path("jobs", job, "snapshot"))

    def finish(
        self,
        job: str,
        *,
        discard: bool = False,
        outcome: str | None = None,
        work: Mapping[str, Amount] | None = None,
        startup_seconds: Amount | None = None,
    ) -> JobStatus:
        """Closes its rentals for good. Estimates learn from the outcome "succeeded"."""
        body = checked(
            Finish, discard=discard, outcome=outcome, work=work, startup_seconds=startup_seconds
        )
        return self._call(JobStatus, "POST", _path("jobs", job, "finish"), body)

    def wait(
        self,
        job: str,
        timeout: timedelta = 15 * MINUTE,
        progress: Callable[[JobStatus], object] = lambda _: None,
    ) -> JobStatus:
        """Until no pause, resume, snapshot or close is under way. Its state tells how that went."""
        for _ in polls(timeout):
            latest = self.job(job)
            if latest.state not in ("pausing", "closing", "resuming") and not latest.snapshotting:
                return latest
            progress(latest)
        doing = "taking a snapshot" if latest.snapshotting else latest.state
        raise Unsettled(f"job {job} is still {doing}; the guard goes on with it")

    def job(self, job: str) -> JobStatus:
        return self._call(JobStatus, "GET", _path("jobs", job))

    def jobs(self, *, account: str | None = None, state: JobState | None = None) -> list[JobStatus]:
        return self._whole(JobPage, "/jobs", ["jobs"], account=account, state=state, limit=500).jobs

    def unfinished_jobs(self, *, account: str | None = None) -> list[JobStatus]:
        """They come first, so this reads none of the long history behind them."""
        found: list[JobStatus] = []
        for page in self._pages(JobPage, "/jobs", limit=500):
            found += [job for job in page.jobs if job.state != "finished"]
            if page.jobs and page.jobs[-1].state == "finished":
                break
        return [job for job in found if account in (None, job.account)]

    def snapshots(self, job: str) -> list[SnapshotStatus]:
        """Newest first."""
        return self._call(SnapshotList, "GET", _path("jobs", job, "snapshots")).snapshots

    def download(
        self,
        job: str,
        snapshot: str,
        file: Path,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        """Writes a new .tar.gz, only if every part matches the manifest. `progress` gets bytes."""
        signed = self._call(SnapshotDownload, "GET", _path("jobs", job, "snapshots", snapshot))
        downloads.download(signed, file, progress)

    # Money

    def quote(
        self,
        *,
        account: str,
        gpu: str,
        work: Mapping[str, Amount],
        signature: JsonValue,
        tenant: str | None = None,
        gpu_count: int = 1,
        cloud: str = "secure",
        pods: int = 1,
        rate_usd_per_hour: Amount | None = None,
        fallback_seconds_per_unit: Amount | None = None,
    ) -> QuoteStatus:
        """An estimate. Confirm it by naming its id in `register`."""
        body = checked(
            QuoteRequest,
            account=account,
            gpu=gpu,
            work=work,
            signature=signature,
            tenant=tenant,
            gpu_count=gpu_count,
            cloud=cloud,
            pods=pods,
            rate_usd_per_hour=rate_usd_per_hour,
            fallback_seconds_per_unit=fallback_seconds_per_unit,
        )
        return self._call(QuoteStatus, "POST", "/quotes", body, repeatable=False)

    def estimates(self) -> AccuracyReport:
        return self._whole(AccuracyReport, "/estimates", ["signatures"])

    def set_tenant(
        self, tenant: str, *, monthly_cap_usd: Amount, require_quote: bool = False
    ) -> TenantStatus:
        body = checked(TenantTerms, monthly_cap_usd=monthly_cap_usd, require_quote=require_quote)
        answer = self._call(TenantStatus, "PUT", _path("tenants", tenant), body)
        return self.tenant(tenant) if answer.next else answer

    def tenant(self, tenant: str, month: str | None = None) -> TenantStatus:
        return self._whole(TenantStatus, _path("tenants", tenant), ["jobs"], month=month)

    def report(self, month: str | None = None) -> Report:
        return self._whole(Report, "/report", ["tenants", "lines"], month=month)

    # Watching

    def status(self) -> Status:
        return self._whole(Status, "/status", ["rentals", "findings"])

    def findings(self, account: str | None = None) -> list[FindingStatus]:
        return self._whole(FindingPage, "/findings", ["findings"], account=account).findings

    def why(
        self, name: str, *, account: str | None = None, kind: SubjectKind | None = None
    ) -> Story:
        """The story of a job or a rental, and what the guard will do next."""
        return self._call(
            Story, "GET", _path("why", name), query={"account": account, "kind": kind}
        )

    def events(
        self, *, after: str | None = None, last: int | None = None, follow: bool = False
    ) -> Iterator[PublicEvent]:
        """Oldest first: all, those after the one with this id, or the last so many."""
        query = {"after": after, "last": last}
        while True:
            page = self._call(EventPage, "GET", "/events", query=query)
            yield from page.events
            if page.next == query["after"]:
                if not follow:
                    return
                time.sleep(POLL_SECONDS)
            query = {"after": page.next}

    def put_inventory(
        self, account: str, rentals: Sequence[str], *, as_of: datetime
    ) -> InventoryStatus:
        """`as_of` is when you began to read your database, not now."""
        body = checked(InventoryReport, as_of=as_of, rentals=rentals)
        return self._call(InventoryStatus, "PUT", _path("accounts", account, "inventory"), body)

    # Controls

    def protect(self, account: str, rental: str, note: str) -> RentalStatus:
        path = _path("accounts", account, "rentals", rental, "protection")
        return self._call(RentalStatus, "PUT", path, checked(Protection, note=note))

    def unprotect(self, account: str, rental: str) -> RentalStatus:
        path = _path("accounts", account, "rentals", rental, "protection")
        return self._call(RentalStatus, "DELETE", path)

    def close_rental(
        self, account: str, rental: str, *, discard: bool = False, write_off: bool = False
    ) -> RentalStatus:
        path = _path("accounts", account, "rentals", rental, "close")
        return self._call(
            RentalStatus, "POST", path, checked(CloseOrder, discard=discard, write_off=write_off)
        )

    def snooze(self, finding: str, duration: Span) -> FindingStatus:
        body = checked(Snooze, **{"for": duration})
        return self._call(FindingStatus, "POST", _path("findings", finding, "snooze"), body)

    def release_brake(self, account: str) -> BrakeStatus:
        # A repeat could release a brake that was set again meanwhile.
        path = _path("accounts", account, "brake")
        return self._call(BrakeStatus, "DELETE", path, repeatable=False)

    def hold(self) -> HoldStatus:
        return self._call(HoldStatus, "GET", "/hold")

    def set_hold(self, on: bool, note: str | None = None) -> HoldStatus:
        return self._call(HoldStatus, "PUT", "/hold", checked(HoldRequest, on=on, note=note))

    # Tokens

    def create_token(self, name: str, scope: Scope) -> IssuedToken:
        body = checked(TokenRequest, name=name, scope=scope)
        return self._call(IssuedToken, "POST", "/tokens", body, repeatable=False)

    def tokens(self) -> list[TokenStatus]:
        return self._whole(TokenList, "/tokens", ["tokens"]).tokens

    def revoke_token(self, token_id: str) -> TokenStatus:
        # A secret given by mistake must not travel in a URL.
        if not re.fullmatch("[0-9a-f]{12}", token_id):
            raise BadInput("id: give the 12 characters from the list of tokens, never the secret")
        return self._call(TokenStatus, "DELETE", _path("tokens", token_id), repeatable=False)

    def _pages(self, shape: type[D], path: str, **query: str | int | None) -> Iterator[D]:
        after = None
        while True:
            page = self._call(shape, "GET", path, query=query | {"after": after})
            yield page
            if (after := dict(page)["next"]) is None:
                return

    def _whole(self, shape: type[D], path: str, lists: list[str], **query: str | int | None) -> D:
        """The first page, with these lists of every page joined."""
        pages = list(self._pages(shape, path, **query))
        joined = {name: [row for page in pages for row in getattr(page, name)] for name in lists}
        return pages[0].model_copy(update={**joined, "next": None})


def polls(timeout: timedelta) -> Iterator[None]:
    """Yields now, and again every few seconds until the time is up."""
    deadline = utcnow() + timeout
    yield
    while utcnow() < deadline:
        time.sleep(POLL_SECONDS)
        yield


def checked(shape: type[D], **fields: object) -> D:
    """By the API's own rules and in its words, before anything is sent."""
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise BadInput(explain(error)) from None


def _path(*parts: str) -> str:
    """An id with a slash or dots alone would name another route."""
    for part in parts:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]*", part):
            raise BadInput(
                f"{part[:60]!r} is not an id; "
                "use letters, digits or any of . _ : - and start with a letter or digit"
            )
    return "/" + "/".join(parts)
