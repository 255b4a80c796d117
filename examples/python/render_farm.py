"""A render farm's orchestrator: it quotes a shot, renders it, and retries within one cap.

python render_farm.py JOB TENANT FRAMES FOLDER

The pod delivers its frames to FOLDER. If this program dies, the guard still stops the pod.
"""

import sys
import time
from pathlib import Path

import httpx
from pods import GPU, create_pod

from leaseguard_client import Client, GuardError

MOST_ATTEMPTS = 3


def render(guard: Client, job_id: str, tenant: str, frames: int, folder: Path) -> bool:
    quote = guard.quote(
        account="render",
        tenant=tenant,
        gpu=GPU,
        work={"frames": frames},
        signature={"renderer": "cycles", "samples": 128},  # all that changes a frame's speed
        fallback_seconds_per_unit=60,  # until jobs like this one have finished
    )
    # Refused if the estimate is more than the tenant has left this month.
    job = guard.register(job_id, account="render", kind="batch", tenant=tenant, quote=quote.id)
    print(f"Estimate ${quote.estimate_usd:.2f}, cap ${job.cap_usd:.2f}", flush=True)

    while True:
        pod = create_pod(job_id, env=job.pod_env | {"FRAMES": str(frames)})
        guard.amend(job_id, rentals=[pod])  # so that it is metered, however soon it ends
        if is_delivered(guard, job_id, pod, frames, folder):
            guard.finish(job_id, outcome="succeeded", discard=True)  # the next quote learns from it
            return True
        if guard.job(job_id).state != "lost" or job.attempts == MOST_ATTEMPTS:
            return False  # left at rest, so that a person can raise its cap and resume it
        job = guard.attempt(job_id)  # refused if the cap is spent


def is_delivered(guard: Client, job_id: str, pod: str, frames: int, folder: Path) -> bool:
    """Waits until every frame is there, or the pod has stopped."""
    while len(list(folder.glob("*.png"))) < frames:
        job = guard.job(job_id)
        pod_ended = any(each.id == pod and each.state == "ended" for each in job.meters)
        if job.state in ("budget_exceeded", "finished") or (job.state == "lost" and pod_ended):
            return False
        time.sleep(2)
    return True


def main(job_id: str, tenant: str, frames: str, folder: str) -> int:
    if any(Path(folder).glob("*.png")):  # they would pass for this job's, and end it at once
        print(f"{job_id}: {folder} has frames already; give an empty folder", file=sys.stderr)
        return 1
    try:
        with Client.from_environment() as guard:
            delivered = render(guard, job_id, tenant, int(frames), Path(folder))
            job = guard.wait(job_id)
    except GuardError as error:  # its text gives the cause and the cure
        print(f"{job_id}: {error}", file=sys.stderr)
        return 1
    except httpx.HTTPError as error:  # the pod may exist all the same, and then has its limits
        print(f"{job_id}: RunPod failed: {error}", file=sys.stderr)
        return 1
    print(f"{job_id} is {job.state} after {job.attempts} attempts: {job.reason}")
    return 0 if delivered else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 5 and sys.argv[3].isdecimal() else __doc__)
