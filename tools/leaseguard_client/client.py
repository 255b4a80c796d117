"""One method for each route of the API.

A method imports the model of its body itself. Together they would double a command's start.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import JsonValue

from leaseguard.model.documents import (
    AccuracyReport,
    Admission,
    BrakeStatus,
    ChangedJob,
    EventPage,
    FindingPage,
    FindingStatus,
    HoldStatus,
    InventoryStatus,
    IssuedToken,
    JobPage,
    JobStatus,
    ProtectedRental,
    PublicEvent,
    QuoteStatus,
    RentalStatus,
    Report,
    SignInLink,
    SnapshotDownload,
    SnapshotList,
    SnapshotStatus,
    Status,
    Story,
    SubjectKind,
    TenantList,
    TenantStatus,
    TokenList,
    TokenStatus,
)
from leaseguard.model.errors import BadInput
from leaseguard.model.words import JobKind, JobState, OnExit, Scope
from leaseguard_client.arguments import checked, duration, route
from leaseguard_client.connection import Connection, from_environment
from leaseguard_client.polling import Unsettled, polls, rest

if TYPE_CHECKING:
    from leaseguard_client.downloads import Source

Amount = Decimal | str | int
Span = timedelta | str  # A string looks like "4h".


class Client:
    """Calls that are safe to repeat are retried. Lists come whole, however many pages they take."""

    def __init__(self, url: str, token: str) -> None:
        self._connection = Connection(url, token)
        self._call = self._connection.call
        self._whole = self._connection.whole

    @classmethod
    def from_environment(cls) -> Self:
        """Makes a client from LEASEGUARD_URL and LEASEGUARD_TOKEN."""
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
        recover: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        max_crashes: int | None = None,
        on_exit: OnExit | None = None,
        unused_after: Span | None = None,
        by_hand: bool = False,
        discard: bool = False,
    ) -> Admission:
        """Works before or after a launch. Give the pod the answer's `pod_env`; read `at_stake`."""
        from leaseguard.model.job_requests import Registration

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
            recover=recover,
            labels=labels,
            max_crashes=max_crashes,
            on_exit=on_exit,
            unused_after=unused_after,
            by_hand=by_hand,
            discard=discard,
        )
        return self._call(Admission, "PUT", route("jobs", job), body)

    def amend(
        self,
        job: str,
        *,
        cap_usd: Amount | None = None,
        max_runtime: Span | None = None,
        rentals: Sequence[str] = (),
        expect: Mapping[str, str] | None = None,
        snapshot: Mapping[str, Any] | str | None = None,
        limit_wins: bool | None = None,
        launch: Mapping[str, Any] | None = None,
        recover: Mapping[str, Any] | str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        max_crashes: int | str | None = None,
        on_exit: OnExit | None = None,
        unused_after: Span | None = None,
        release: Sequence[str] = (),
        ended: Sequence[str] = (),
        by_hand: bool = False,
        discard: bool = False,
        raise_only: bool = False,
        preview: bool = False,
    ) -> ChangedJob:
        """None leaves a field as it is. "none" removes a limit, `snapshot` or `recover`."""
        from leaseguard.model.job_requests import Amendment

        body = checked(
            Amendment,
            cap_usd=cap_usd,
            max_runtime=max_runtime,
            rentals=rentals,
            expect=expect,
            snapshot=snapshot,
            limit_wins=limit_wins,
            launch=launch,
            recover=recover,
            tenant=tenant,
            labels=labels,
            max_crashes=max_crashes,
            on_exit=on_exit,
            unused_after=unused_after,
            release=release,
            ended=ended,
            by_hand=by_hand,
            discard=discard,
            raise_only=raise_only,
            preview=preview,
        )
        return self._call(ChangedJob, "PATCH", route("jobs", job), body)

    def release(self, job: str, rentals: Sequence[str]) -> ChangedJob:
        """Takes rentals out of the job, and closes none of them."""
        return self.amend(job, release=rentals)

    def close_job_rental(self, job: str, rental: str, *, discard: bool = False) -> RentalStatus:
        """Closes one rental of the job, with no snapshot. The job's other rentals run on."""
        from leaseguard.model.controls import CloseOrder

        path = route("jobs", job, "rentals", rental, "close")
        return self._call(RentalStatus, "POST", path, checked(CloseOrder, discard=discard))

    def attempt(self, job: str, *, account: str | None = None) -> Admission:
        """Call this before a retry, for a fresh `pod_env`. If it raises Refused, deploy nothing.

        A job that has moved needs `account`, the one in which you will deploy.
        """
        from leaseguard.model.launch import AttemptRequest

        body = checked(AttemptRequest, account=account)
        return self._call(Admission, "POST", route("jobs", job, "attempts"), body, repeatable=False)

    def pause(self, job: str, *, accept: bool = False) -> JobStatus:
        """Starts a snapshot, and then a close.

        `wait` gives the outcome, as it does for `resume`, `collect`, `snapshot` and `finish`.
        """
        from leaseguard.model.snapshot import SaveRequest

        body = checked(SaveRequest, accept=accept)
        return self._call(JobStatus, "POST", route("jobs", job, "pause"), body)

    def resume(
        self,
        job: str,
        *,
        account: str | None = None,
        new_rentals: bool = False,
        snapshot: str | None = None,
        discard: bool = False,
    ) -> JobStatus:
        from leaseguard.model.launch import ResumeRequest

        body = checked(
            ResumeRequest,
            account=account,
            new_rentals=new_rentals,
            snapshot=snapshot,
            discard=discard,
        )
        return self._call(JobStatus, "POST", route("jobs", job, "resume"), body)

    def move(self, job: str, account: str) -> JobStatus:
        """Pauses the job, and resumes it in the account. If that fails, it stays paused."""
        from leaseguard.model.launch import MoveRequest

        body = checked(MoveRequest, account=account)
        return self._call(JobStatus, "POST", route("jobs", job, "move"), body)

    def collect(self, job: str, span: Span | None = None) -> JobStatus:
        """Starts the job's stopped pods for `span`, or ten minutes, even past the job's limits."""
        from leaseguard.model.launch import CollectRequest

        body = checked(CollectRequest, **({} if span is None else {"for": span}))
        return self._call(JobStatus, "POST", route("jobs", job, "collect"), body)

    def snapshot(self, job: str, *, accept: bool = False) -> JobStatus:
        """With `accept`, what is on disk becomes the job's state, even if it looks wiped."""
        from leaseguard.model.snapshot import SaveRequest

        body = checked(SaveRequest, accept=accept)
        return self._call(JobStatus, "POST", route("jobs", job, "snapshot"), body)

    def finish(
        self,
        job: str,
        *,
        discard: bool = False,
        outcome: str | None = None,
        work: Mapping[str, Amount] | None = None,
        startup_seconds: Amount | None = None,
    ) -> JobStatus:
        """Closes the job's rentals for good. Estimates learn from the outcome "succeeded"."""
        from leaseguard.model.job_requests import Finish

        body = checked(
            Finish, discard=discard, outcome=outcome, work=work, startup_seconds=startup_seconds
        )
        return self._call(JobStatus, "POST", route("jobs", job, "finish"), body)

    def wait(
        self,
        job: str,
        timeout: Span = "15m",
        progress: Callable[[JobStatus], object] = lambda _: None,
    ) -> JobStatus:
        """Returns the job once no pause, resume, move, snapshot or close is under way."""
        for _ in polls(duration("timeout", timeout)):
            latest = self.job(job)
            if latest.is_settled:
                return latest
            progress(latest)
        doing = "taking a snapshot" if latest.snapshotting else latest.state
        raise Unsettled(f"job {job} is still {doing}; the guard goes on with it")

    def job(self, job: str) -> JobStatus:
        return self._call(JobStatus, "GET", route("jobs", job))

    def jobs(self, *, account: str | None = None, state: JobState | None = None) -> list[JobStatus]:
        return self._whole(JobPage, "/jobs", ["jobs"], account=account, state=state, limit=500).jobs

    def unfinished_jobs(self, *, account: str | None = None) -> list[JobStatus]:
        """Unfinished jobs are listed first, so this skips the long history behind them."""
        found: list[JobStatus] = []
        for page in self._connection.pages(JobPage, "/jobs", limit=500):
            found += [job for job in page.jobs if job.state != "finished"]
            if page.jobs and page.jobs[-1].state == "finished":
                break
        return [job for job in found if account in (None, job.account)]

    def snapshots(self, job: str) -> list[SnapshotStatus]:
        """Returns the newest snapshot first."""
        return self._call(SnapshotList, "GET", route("jobs", job, "snapshots")).snapshots

    def download(
        self,
        job: str,
        snapshot: str,
        file: Path,
        progress: Callable[[int], object] = lambda _: None,
        *,
        member: str | None = None,
    ) -> None:
        """Writes a new .tar.gz if every part matches the manifest. `progress` gets byte counts."""

        from leaseguard_client.downloads import download  # Few programs need the unpacker.

        download(self._source(job, snapshot, member, progress), file)

    def verify_snapshot(
        self,
        job: str,
        snapshot: str,
        folder: Path | None = None,
        progress: Callable[[int], object] = lambda _: None,
        *,
        member: str | None = None,
    ) -> int:
        """Makes a trial restore inside `folder`, and removes it. Returns the number of files."""

        from leaseguard_client.downloads import try_restore

        return try_restore(self._source(job, snapshot, member, progress), folder)

    def _source(
        self, job: str, snapshot: str, member: str | None, progress: Callable[[int], object]
    ) -> "Source":
        from leaseguard.model.agent import PackNames, PackUrls
        from leaseguard_client.downloads import Source

        def links() -> SnapshotDownload:
            path, query = (
                route("jobs", job, "snapshots", snapshot),
                {"member": member, "packs": "true"},
            )
            return self._call(SnapshotDownload, "GET", path, query=query)

        def sign_packs(names: list[str]) -> list[str]:
            body = checked(PackNames, names=names)
            return list(self._call(PackUrls, "POST", route("jobs", job, "packs"), body).urls)

        return Source(links, sign_packs, progress)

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
        startup_seconds: Amount | None = None,
    ) -> QuoteStatus:
        """Returns an estimate. To confirm it, give its id to `register`."""
        from leaseguard.model.quote import QuoteRequest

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
            startup_seconds=startup_seconds,
        )
        return self._call(QuoteStatus, "POST", "/quotes", body, repeatable=False)

    def estimates(self) -> AccuracyReport:
        return self._whole(AccuracyReport, "/estimates", ["signatures"])

    def set_tenant(
        self, tenant: str, *, monthly_cap_usd: Amount, require_quote: bool = False
    ) -> TenantStatus:
        from leaseguard.model.tenant import TenantTerms

        body = checked(TenantTerms, monthly_cap_usd=monthly_cap_usd, require_quote=require_quote)
        answer = self._call(TenantStatus, "PUT", route("tenants", tenant), body)
        return self.tenant(tenant) if answer.next else answer

    def tenant(self, tenant: str, month: str | None = None) -> TenantStatus:
        return self._whole(TenantStatus, route("tenants", tenant), ["jobs"], month=month)

    def tenants(self) -> TenantList:
        return self._whole(TenantList, "/tenants", ["tenants"])

    def report(
        self,
        month: str | None = None,
        *,
        by: str | None = None,
        tenant: str | None = None,
        label: str | None = None,
    ) -> Report:
        """`by` is a label's name, and `label` is NAME=VALUE."""
        lists = ["tenants", "groups", "lines", "rentals"]
        return self._whole(Report, "/report", lists, month=month, by=by, tenant=tenant, label=label)

    # Watching

    def status(self, account: str | None = None) -> Status:
        return self._whole(Status, "/status", ["rentals", "findings"], account=account)

    def findings(self, account: str | None = None) -> list[FindingStatus]:
        return self._whole(FindingPage, "/findings", ["findings"], account=account).findings

    def why(
        self, name: str, *, account: str | None = None, kind: SubjectKind | None = None
    ) -> Story:
        """Returns the history of a job or a rental, and what the guard will do next."""
        return self._call(
            Story, "GET", route("why", name), query={"account": account, "kind": kind}
        )

    def events(
        self, *, after: str | None = None, last: int | None = None, follow: bool = False
    ) -> Iterator[PublicEvent]:
        """Yields events, oldest first: all, those after the id `after`, or the latest `last`."""
        query = {"after": after, "last": last}
        while True:
            page = self._call(EventPage, "GET", "/events", query=query)
            yield from page.events
            if page.next == query["after"]:
                if not follow:
                    return
                rest()
            query = {"after": page.next}

    def put_inventory(
        self, account: str, rentals: Sequence[str], *, as_of: datetime
    ) -> InventoryStatus:
        """`as_of` is when you began to read your database, not now."""
        from leaseguard.model.account import InventoryReport

        body = checked(InventoryReport, as_of=as_of, rentals=rentals)
        return self._call(InventoryStatus, "PUT", route("accounts", account, "inventory"), body)

    # Controls

    def protect(self, account: str, rental: str, note: str) -> ProtectedRental:
        from leaseguard.model.controls import Protection

        path = route("accounts", account, "rentals", rental, "protection")
        return self._call(ProtectedRental, "PUT", path, checked(Protection, note=note))

    def unprotect(self, account: str, rental: str) -> RentalStatus:
        path = route("accounts", account, "rentals", rental, "protection")
        return self._call(RentalStatus, "DELETE", path)

    def close_rental(
        self, account: str, rental: str, *, discard: bool = False, write_off: bool = False
    ) -> RentalStatus:
        from leaseguard.model.controls import CloseOrder

        path = route("accounts", account, "rentals", rental, "close")
        return self._call(
            RentalStatus, "POST", path, checked(CloseOrder, discard=discard, write_off=write_off)
        )

    def snooze(self, finding: str, span: Span) -> FindingStatus:
        from leaseguard.model.controls import Snooze

        body = checked(Snooze, **{"for": span})
        return self._call(FindingStatus, "POST", route("findings", finding, "snooze"), body)

    def release_brake(self, account: str) -> BrakeStatus:
        # A repeat could release a brake that was set again meanwhile.
        path = route("accounts", account, "brake")
        return self._call(BrakeStatus, "DELETE", path, repeatable=False)

    def hold(self) -> HoldStatus:
        return self._call(HoldStatus, "GET", "/hold")

    def set_hold(self, on: bool, note: str | None = None) -> HoldStatus:
        from leaseguard.model.controls import HoldRequest

        return self._call(HoldStatus, "PUT", "/hold", checked(HoldRequest, on=on, note=note))

    # Tokens

    def create_token(self, name: str, scope: Scope) -> IssuedToken:
        from leaseguard.model.token import TokenRequest

        body = checked(TokenRequest, name=name, scope=scope)
        return self._call(IssuedToken, "POST", "/tokens", body, repeatable=False)

    def sign_in_link(
        self, name: str = "a device", *, scope: Scope | None = None, lasts: Span = "30d"
    ) -> SignInLink:
        from leaseguard.model.token import SignInRequest

        body = checked(SignInRequest, name=name, scope=scope, lasts=lasts)
        return self._call(SignInLink, "POST", "/sign-ins", body)

    def tokens(self) -> list[TokenStatus]:
        return self._whole(TokenList, "/tokens", ["tokens"]).tokens

    def revoke_token(self, token_id: str) -> TokenStatus:
        # A secret given by mistake must not travel in a URL.
        if not re.fullmatch("[0-9a-f]{12}", token_id):
            raise BadInput("id: give the 12 characters from the list of tokens, never the secret")
        return self._call(TokenStatus, "DELETE", route("tokens", token_id), repeatable=False)
