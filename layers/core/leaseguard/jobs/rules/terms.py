"""A job's terms: whether the guard can keep them, and the owner's changes to them."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from leaseguard.budgets.rules import limits, stakes
from leaseguard.jobs.rules import requests, states
from leaseguard.jobs.rules.moving import next_runs, tries
from leaseguard.jobs.rules.saving import restores, routines, saves, snapshots
from leaseguard.model import advice
from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Job
from leaseguard.model.job_requests import Amendment
from leaseguard.model.launch import Launch
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.provider import Account
from leaseguard.model.times import format_duration, say_time
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.model.workload import NO_FAILURES
from leaseguard.snapshots.rules import archives, members

_FOR_ANY_JOB = {
    *("cap_usd", "max_runtime", "unused_after", "labels"),
    *("raise_only", "preview", "discard", "ended"),
}


def amend(job: Job, asked: Amendment, config: Config, now: datetime) -> Job:
    for field in asked.model_dump(exclude_defaults=True).keys() - _FOR_ANY_JOB:
        requests.check_not_a_policys(job, field)
    _check_raises(job, asked)
    given = {
        "cap_usd": asked.cap_usd,
        "max_runtime": asked.max_runtime,
        "snapshot_method": asked.snapshot,
        "limit_wins": asked.limit_wins,
        "launch_digest": asked.launch and asked.launch.digest,
        "recover": asked.recover,
        "labels": asked.labels,
        "max_crashes": asked.max_crashes,
        "on_exit": asked.on_exit,
        "unused_after": asked.unused_after,
    }
    changes = {
        name: None if new == "none" else new for name, new in given.items() if new is not None
    }
    amended = job.with_terms(**changes, tenant=asked.tenant or job.terms.tenant)
    if asked.launch and amended.terms.launch_digest != job.terms.launch_digest:
        amended = with_launch(amended, asked.launch, config)
    if asked.max_runtime:
        amended = amended.with_terms(runtime_is_default=False)
    if asked.max_crashes:
        amended = amended.with_stops(crashed_out=False, failures=NO_FAILURES)
    if amended == job:
        return job
    if asked.unused_after:
        amended = amended.with_stops(unused=None)
    requests.check_open(job)
    check(amended, asked.launch, config)
    if asked.recover or asked.launch:
        check_recover(amended, config)
    if asked.recover == "none" and job.next_run and job.next_run.cause != "move":
        amended = next_runs.call_off(amended, "its owner removed `recover`", now)
    doing = "moving" if job.next_run and job.next_run.cause == "move" else job.state
    if amended.terms.launch_digest != job.terms.launch_digest and doing in ("resuming", "moving"):
        raise Refused(f"launch: job {job.id} is {doing}; wait until that has ended")
    if amended.terms.snapshot_method != job.terms.snapshot_method:
        amended = _change_method(amended, job, now)
    # With new terms, the job may no longer be due together with the same other jobs.
    amended = amended.with_stops(head_start=timedelta(0))
    if (amended.terms.cap_usd, amended.terms.max_runtime) != (
        job.terms.cap_usd,
        job.terms.max_runtime,
    ):
        amended = amended.with_starts(relaunches=None)
    changed = [
        name
        for name in (*given, "tenant")
        if getattr(amended.terms, name) != getattr(job.terms, name)
    ]
    return amended.with_event(
        "amended",
        now,
        f"Job {job.id} now has {say(amended, now)}",
        changed=list(changed),
        before=dict(evidence(job)),
        **evidence(amended),
    )


def _check_raises(job: Job, asked: Amendment) -> None:
    """Keeps a raise that was offered some time ago from undoing a higher one made since."""
    if not asked.raise_only:
        return
    cap, runtime = job.terms.cap_usd, job.runtime
    if isinstance(asked.cap_usd, Decimal) and (cap is None or asked.cap_usd < cap):
        has = f"a cap of {say_usd(cap)}" if cap else "no cap"
        raise Refused(f"job {job.id} has {has}, so {say_usd(asked.cap_usd)} would be less")
    new = asked.max_runtime
    if isinstance(new, timedelta) and (runtime is None or new < runtime):
        has = f"a runtime of {format_duration(runtime)}" if runtime else "no runtime"
        raise Refused(f"job {job.id} has {has}, so {format_duration(new)} would be less")


def check(job: Job, launch: Launch | None, config: Config) -> None:
    """Raises BadInput or Refused if the guard could not keep the job's terms."""
    account = config.account(job.account)
    if job.hook and job.hook not in config.hooks:
        known = ", ".join(config.hooks) or "none yet"
        raise BadInput(f"snapshot.hook: is not in the config; use one of its hooks: {known}")
    goes_elsewhere = account.lacks("launch") or (job.terms.recover and job.terms.recover.accounts)
    if launch and account.traits.name not in launch.specs and not goes_elsewhere:
        raise BadInput(f"launch: account {job.account} needs launch.{account.traits.name}")
    for name, spec in launch.specs.items() if launch else ():
        _launching_account(job, name, config).check_launch(spec, job.id)
    if job.terms.tenant and job.terms.cap_usd is None:
        raise BadInput('cap_usd: a job with a tenant needs a cap; add one, such as "50.00"')
    if job.terms.tenant and not job.terms.limit_wins:
        raise BadInput(
            "limit_wins: a tenant's cap cannot be passed, so its job must end at its limit even "
            "if that erases it; set it to true"
        )
    if job.terms.on_exit != "tell" and job.kind == "service":
        raise BadInput(
            "on_exit: is for a batch, since a service is always started again; remove it"
        )
    if job.needs_a_key and (means := account.lacks("close")):
        raise Refused(
            f"account: {job.account} is only watched, so no limit could be kept there; "
            f"give it a {means} in the config, or register a service with no limit"
        )


def with_launch(job: Job, launch: Launch, config: Config) -> Job:
    """Notes what rules must know of the launch, which is stored apart for its secrets."""
    accounts = {name: _launching_account(job, name, config) for name in launch.specs}
    prices = {name: accounts[name].traffic_price(spec) for name, spec in launch.specs.items()}
    paid = {name: usd for name, usd in prices.items() if usd}
    return job.with_terms(launch_for=tuple(launch.specs), traffic_prices=paid)


def check_recover(job: Job, config: Config) -> None:
    for name in (job.terms.recover.accounts or [job.account]) if job.terms.recover else ():
        tries.check_way(job, name, config, "recover")


def launch_warnings(job: Job, launch: Launch, config: Config) -> list[str]:
    specs = launch.specs.items() if job.paths else ()
    return [
        w for n, spec in specs for w in _launching_account(job, n, config).launch_warnings(spec)
    ]


def _launching_account(job: Job, provider: str, config: Config) -> Account:
    """Returns an account in which the guard could use a launch for this provider."""
    own = config.account(job.account)
    alike = [each for each in (own, *config.accounts.values()) if each.traits.name == provider]
    if not alike:
        raise BadInput(f"launch: no account in the config is on {provider}; remove that launch")
    if (able := next((each for each in alike if not each.lacks("launch")), None)) is None:
        name = job.account if own in alike else alike[0].traits.title
        raise Refused(
            f"launch: the guard can launch on {name} only with a {alike[0].lacks('launch')}; "
            "add one, or leave launch out and deploy after /attempts yourself"
        )
    return able


def warnings(job: Job, *, is_launching: bool) -> list[str]:
    """Returns what the owner may not expect. If `is_launching`, the answer has `pod_env`."""
    said = list(
        filter(None, (stakes.at_exit(job), stakes.when_unused(job), stakes.when_crashing(job)))
    )
    if job.terms.recover and not job.every:
        since = "since its last pause or snapshot" if job.terms.snapshot_method else "it has done"
        said.append(f"A recovery loses all the work {since}. To bound that, set snapshot.every.")
    if job.every and (old := [a for a in members.present(job) if not routines.is_able(a)]):
        said.append(f"It gets no routine snapshots yet: {saves.say_too_old(old[0])}.")
    if job.collection and job.state != "closing":
        said.append(
            f"It runs only to be collected, and is stopped at {say_time(job.collection.until)}. "
            f"To let it run on, run `{advice.on_job('resume', job).command}`."
        )
    if is_launching and job.kind == "service" and job.billing and job.starts.attempt_at:
        running = say_some([rental.id for rental in job.billing])
        said.append(f"It is running already, on {running}. A new rental will bill beside that.")
    if is_launching and (point := archives.restore_point(job)):
        said.append(
            f"A new rental is restored from snapshot {point.id}, of {say_time(point.created_at)}. "
            "For a fresh start, register a job of another id."
        )
    return said


def evidence(job: Job) -> dict[str, Any]:
    return {
        "cap_usd": format_usd(job.terms.cap_usd) if job.terms.cap_usd else None,
        "max_runtime": format_duration(job.runtime) if job.runtime else None,
        "at_limit": limits.at_limit(job),
    }


def say(job: Job, now: datetime) -> str:
    cap = f"a cap of {say_usd(job.terms.cap_usd)}" if job.terms.cap_usd else "no cap"
    runtime = f" and a runtime of {format_duration(job.runtime)}" if job.runtime else ""
    crashes = f", and a limit of {job.terms.max_crashes} crashes" if job.terms.max_crashes else ""
    stake = stakes.at_limit(job, now)
    return f"{cap}{runtime}{crashes}.{f' {stake.say(now)}' if stake else ''}"


def _change_method(job: Job, before: Job, now: datetime) -> Job:
    if job.in_routine:
        job = states.end(snapshots.drop_pending(job, "its method was changed", now))
    if job.saving or before.state == "resuming" or before.snapshots.hook_restore:
        raise Refused(
            f"snapshot: job {job.id} is being saved or restored; wait until that has ended"
        )
    job = job.with_snapshots(failure=None, routine=None)
    if (job.hook, bool(job.paths)) == (before.hook, bool(before.paths)):
        return job
    if job.state in RESTING and job.snapshots.kept:
        raise Refused(
            f"snapshot: job {job.id} is {job.state}, and only its present method can restore its "
            "snapshots; change it while the job runs"
        )
    if job.snapshots.unreleased:
        raise Refused(
            f"snapshot: hook {before.hook} may have left the workload frozen; fix it first"
        )
    return restores.accept(job)
