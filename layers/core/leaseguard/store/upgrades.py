"""The upgrades from each stored format to the next.

An old item is upgraded when it is read, and stays as it is in the table until its record next
changes. The upgrades work on plain JSON, in which a field that has its default is left out, so they
do not change when the models do.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

Fields = dict[str, Any]

_JOB_PARTS = {
    "admission": "registration estimate",
    "terms": "cap_usd max_runtime limit_wins runtime_is_default tenant snapshot_method "
    "launch_digest",
    "spend": "banked_usd deposited_usd refunded_usd last_rate_usd_per_hour tenant_share "
    "granted_usd",
    "starts": "attempts runs launch_by attempt_at expected",
    "stops": "head_start stopped_by last_running finishing",
    "snapshots": "kept failure unreleased closed_over rescued_for awaited hook_restore",
}
_DOUBTS = {
    "the provider's list": "no_answer",
    "the present key": "other_identity",
    "the node has no record": "no_record",
}


def upgrade(kind: str, version: int, fields: Fields) -> Fields:
    for steps in _STEPS[version - 1 :]:
        if kind in steps:
            steps[kind](fields)
    return fields


def _rename(fields: Fields, **new_names: str) -> None:
    for old, new in new_names.items():
        if old in fields:
            fields[new] = fields.pop(old)


def _finding_to_2(finding: Fields) -> None:
    finding["remedies"] = [{"purpose": finding.pop("action")}]
    _rename(finding, owner="judged_by")


def _cursor_to_2(cursor: Fields) -> None:
    cursor.pop("tried_at", None)


def _reading_to_2(reading: Fields) -> None:
    reading.pop("gap", None)
    if reading["owner"] == "reconcile_leases" and "tick" in reading:
        reading["listed_until"] = reading["tick"]
    _rename(reading, owner="judged_by")


def _tenant_to_2(tenant: Fields) -> None:
    _rename(tenant.get("books", {}), held_usd="reserved_usd")
    _rename(tenant, books="totals")


def _row_to_2(row: Fields) -> None:
    _rename(row, held_usd="reserved_usd")
    _stopped_by_to_2(row)


def _stopped_by_to_2(fields: Fields) -> None:
    if said := fields.get("stopped_by"):
        layer, _, limit = said.removesuffix(")").partition(" (")
        fields["stopped_by"] = {"layer": layer, "limit": limit}


def _job_to_2(job: Fields) -> None:
    asked = job["registration"]
    method = job["snapshot_method"] = asked.get("snapshot")
    job["runtime_is_default"] = (
        job["kind"] == "batch" and "max_runtime" not in asked and job["max_runtime"] == "4h"
    )
    # In format 1, every limit of a job with no snapshot method was hard. The limits of a tenant's
    # job must stay hard.
    job["limit_wins"] |= "tenant" in job and method is None
    for rental in job.get("rentals", ()):
        _job_rental_to_2(rental, job)
    for rental_id, agent in job.get("agents", {}).items():
        agent["rental"] = rental_id
        _rename(agent, held_boot="frozen_boot")
        if agent.get("has_run"):
            agent["started_boot"] = ""  # The agent has had a boot, whose id was not stored.
    for snapshot in job.get("snapshots", ()):
        _snapshot_to_2(snapshot, method.get("paths", []))
    if job.pop("saved_whole", False):
        job["closed_over"] = job["snapshots"][-1]["id"]
    if (operation := job.get("operation", {})).get("cause") == "finish":
        job["finishing"] = {"at": operation["due_at"], "discard": operation.get("discard", False)}
    elif job.get("state") == "finished":
        job["finishing"] = {"at": job["state_since"]}
    if "snapshotting" in job:
        _pending_to_2(job["snapshotting"], job)
    if "resume" in job:
        _resume_to_2(job["resume"], job)
    elif job.get("snapshots") and job.get("state") in ("paused", "budget_exceeded", "lost"):
        job["awaited"] = ["main"]
    _activity_to_2(job)
    _group_job(job)


def _group_job(job: Fields) -> None:
    _stopped_by_to_2(job)
    _rename(job.get("booking", {}), held_usd="reserved_usd")
    _rename(job, booking="tenant_share", snapshots="kept", snapshot_failure="failure")
    for part, names in _JOB_PARTS.items():
        job[part] = {name: job.pop(name) for name in names.split() if name in job}
    job["admission"]["launch_digest"] = job["terms"].get("launch_digest")


def _activity_to_2(subject: Fields) -> None:
    """Merges format 1's `operation`, pending snapshot and resume into one activity."""
    pending, resume = subject.pop("snapshotting", None), subject.pop("resume", None)
    if (activity := subject.pop("operation", None)) is None:
        return

    cause = activity["cause"]
    if "closing_since" in activity:
        _rename(activity, closing_since="due_at", closing="rentals")
        activity |= {"tag": "closing", "resume": resume}
    elif cause == "resume":
        activity |= {"tag": "resuming", "resume": resume}
    elif subject.get("state") == "pausing" or cause in ("snapshot", "rescue"):
        activity |= {"tag": "saving", "pending": pending}
    else:
        tags = {"release": "hook_call", "cap": "timer", "runtime": "timer"}
        activity["tag"] = tags.get(cause, "leak_check")
    subject["activity"] = activity


def _job_rental_to_2(rental: Fields, job: Fields) -> None:
    rental["wanted"] = True
    rental.pop("recounting", None)  # The rental's `recount` item has the same facts.
    rental["kind"] = _kind(rental, job["provider"])
    rental |= _facts(rental["kind"])
    if rental.get("reason") == "its owner closed it":
        rental["ended_by"] = "owner"
    # Format 1 kept no marks in a job, so an older rental is spared even if it has the mark.
    if began := _began_by(rental, job["provider"]):
        before = datetime.fromisoformat(job["created_at"]) - began
        rental["by_hand"] = before > timedelta(minutes=10)


def _rental_to_2(record: Fields) -> None:
    _activity_to_2(record)
    if doubt := record.get("doubt"):
        record["doubt"] = next(code for start, code in _DOUBTS.items() if doubt.startswith(start))
    if seen := record.get("seen"):
        seen |= _facts(seen["kind"])
        seen["can_stop"] = seen["is_instance"] and "has_disk" in seen and "cluster" not in seen


def _facts(kind: str | None) -> Fields:
    labels = {"is_instance": "pod", "is_storage": "volume", "holds_deposit": "deployment"}
    return {fact: kind == label for fact, label in labels.items()}


def _kind(rental: Fields, provider: str) -> str | None:
    """Returns the rental's kind, or None unless a read is known to have shown the rental."""
    state = rental.get("state", "named")
    if rental.get("reason") == "a volume is not metered":
        return "volume"
    if state in ("named", "ended") and not rental.keys() & {"started", "funded_usd"}:
        return None
    if provider == "akash":
        return "deployment"
    return "queued_pod" if state == "waiting" else "pod"


def _began_by(rental: Fields, provider: str) -> datetime | None:
    """Returns the latest time at which the rental's first run can have begun.

    The true time is unknown, since format 1 did not store the time between runs.
    """
    ran = timedelta(seconds=rental.get("earlier_seconds", 0))
    if "running_since" in rental:
        return datetime.fromisoformat(rental["running_since"]) - ran
    if provider != "runpod" or "started" not in rental:
        return None
    # RunPod's ticks are Unix seconds, and `since` is where the last metered run ended.
    return datetime.fromtimestamp(float(rental.get("since") or rental["started"]), UTC) - ran


def _snapshot_to_2(snapshot: Fields, paths: list[str]) -> None:
    moved = ("bytes", "files", "checksum", "manifest_sha256", "reference")
    archive = {name: snapshot.pop(name) for name in moved if name in snapshot}
    snapshot["archives"] = [archive | {"paths": paths}]
    snapshot["members"] = {"main": snapshot["rentals"][0] if paths else None}


def _pending_to_2(pending: Fields, job: Fields) -> None:
    moved = ("upload_id", "boot", "upload", "held_at")
    save = {name: pending.pop(name) for name in moved if name in pending}
    _rename(save, held_at="frozen_at")
    _rename(pending, holds="keeps_frozen")
    if paths := job["snapshot_method"].get("paths"):
        save["rental"] = pending["rentals"][0]
        job.get("agents", {}).get(save["rental"], {})["member"] = "main"
    if "upload" in save:
        save["upload"]["paths"] = paths
    if "verified_at" in pending:
        save["archive"] = job["snapshots"][-1]["archives"][0]
    pending["saves"] = [save] if "upload_id" in save or not paths else []


def _resume_to_2(resume: Fields, job: Fields) -> None:
    asked, restored = resume.pop("restoring", False), resume.pop("restored", False)
    resume["launches"] = [""] if resume["way"] == "launch" else []
    resume["sent"] = int("sent_at" in resume)
    if restored or not job.get("snapshots"):
        return
    job["awaited"] = ["main"]
    billing = [each["id"] for each in job.get("rentals", ()) if each.get("state") == "billing"]
    if billing and "hook" in job["snapshot_method"]:
        for rental in job["rentals"]:
            rental["unrestored"] = rental["id"] in billing
        job["hook_restore"] = {
            "id": resume["id"],
            "snapshot": job["snapshots"][-1]["id"],
            "rentals": billing,
            "deadline": resume["deadline"],
            "asked": asked,
        }


# The first step leads from format 1 to format 2. A kind that is not named did not change.
_STEPS: list[dict[str, Callable[[Fields], None]]] = [
    {
        "job": _job_to_2,
        "rental": _rental_to_2,
        "finding": _finding_to_2,
        "reading": _reading_to_2,
        "cursor": _cursor_to_2,
        "tenant": _tenant_to_2,
        "line": _row_to_2,
    }
]
FORMAT = len(_STEPS) + 1
