"""Each incident starts in the middle of its story, so no clock is false.

It returns what came of it, in the simulators' figures, or raises WrongOutcome.
"""

from collections.abc import Callable
from decimal import Decimal

from leaseguard.model.money import say_usd
from leaseguard_local.demo.stage import Stage, expect

PLENTY = 100_000_000


def escrow_runs_dry(stage: Stage) -> str:
    """An Akash escrow runs dry while its owner's database says running."""
    chain = stage.providers.akash
    dseq = chain.deploy("28337339", deposit=6_000_000, settled_blocks_ago=5997)
    stage.call("PUT", "/jobs/agent-7", {"account": "agents", "kind": "service", "rentals": [dseq]})
    stage.email_about("low runway", dseq)
    stage.until(lambda: chain.remaining(dseq) < 0, "the escrow never ran out")
    chain.withdraw(dseq)
    job = stage.job_when("agent-7", "lost")
    stage.email_about("lost", "ran dry")
    return f"Warned first, then lost: {job['reason']}."


def deploy_times_out(stage: Stage) -> str:
    """A deploy call timed out 45 minutes ago, and nobody stored its lease."""
    dseq = stage.providers.akash.deploy(deposit=PLENTY, price=2000, age_blocks=450)
    stage.email_about("orphan", dseq)
    expect(stage.providers.akash.is_open(dseq), "it was closed, though nobody asked")
    return f"Deployment {dseq} was reported as an orphan, and left open."


def deposit_is_locked(stage: Stage) -> str:
    """A deployment never got a lease, and still holds its deposit."""
    dseq = stage.providers.akash.deploy("28370359", deposit=500_000, price=None, age_blocks=900)
    stage.email_about("locked deposit", "$0.50")
    return f"Deployment {dseq} was reported with its $0.50."


def render_runs_away(stage: Stage) -> str:
    """A render has crash-looped for 62 minutes at $0.80 a minute; its orchestrator is dead."""
    runpod = stage.providers.runpod
    job = stage.call(
        "PUT", "/jobs/render-42", {"account": "render", "kind": "batch", "cap_usd": "50"}
    )
    pod = runpod.create_pod(
        name="render-42",
        cost="48",
        volume=50,
        env=job["pod_env"],
        age_seconds=62 * 60 - 5,
        crash_every=90,
    )
    stage.job_when("render-42", "budget_exceeded")
    cost = runpod.running_cost_of(pod)
    expect(50 - Decimal("0.8") / 3 <= cost <= 50, f"RunPod billed {say_usd(cost)}")
    expect(runpod.status(pod) == "EXITED", "its disk was not kept")
    retry = stage.api.post("/v1/jobs/render-42/attempts")
    expect(retry.status_code == 409, "a retry was allowed")
    stage.email_about("budget exceeded", "render-42")
    return f"Stopped at {say_usd(cost)} of $50.00. Its disk is kept, and a retry is refused."


INCIDENTS: list[Callable[[Stage], str]] = [
    escrow_runs_dry,
    deploy_times_out,
    deposit_is_locked,
    render_runs_away,
]
