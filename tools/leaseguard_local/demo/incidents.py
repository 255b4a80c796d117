"""The demo's incidents. Each starts with its past already staged, so no clock is faked.

Each returns its outcome, in the simulators' figures, or raises WrongOutcome. The demo shows its
name and its docstring.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from leaseguard.model.money import MICRO, say_usd
from leaseguard.model.times import SECOND, utcnow
from leaseguard.spend.rules.daily import midnight
from leaseguard_local.containers import container, crash_loop, on_akash, on_runpod
from leaseguard_local.demo.losses import instance_is_outbid, pod_is_lost
from leaseguard_local.demo.stage import Outcome, Stage, WrongOutcome, expect

PLENTY = 100_000_000
BATCH = {"account": "render", "kind": "batch", "cap_usd": "50"}
NEIGHBOUR = "akash1qy47a3xd46rpw6dfv6q6zy7s8hhjx5ty8cq5x2"


def with_rules(settings: dict[str, Any]) -> dict[str, Any]:
    """Adds a policy, rules with short waits on one wallet, and a wallet that is only watched."""
    agents = settings["accounts"]["agents"]
    settings["accounts"]["watched"] = agents | {"owner": NEIGHBOUR, "signer": None}
    agents |= {"top_up": {}, "locked_deposits": "close", "orphan_after": "45s"}
    settings["policies"] = [{"name": "team", "account": "render", "match": "dev-*", "act": "stop"}]
    return settings


def escrow_runs_dry(stage: Stage) -> Outcome:
    """An escrow runs dry in a wallet that is only watched, while its database says running."""
    chain = stage.providers.akash
    chain.set_wallet(PLENTY, owner=NEIGHBOUR)
    dseq = chain.deploy("28337339", deposit=6_000_000, settled_blocks_ago=5997, owner=NEIGHBOUR)
    stage.service("agent-7", "watched", dseq)
    stage.email_about("low runway", dseq)
    stage.until(lambda: chain.remaining(dseq, owner=NEIGHBOUR) < 0, "the escrow never ran out")
    chain.withdraw(dseq, owner=NEIGHBOUR)
    job = stage.job_when("agent-7", "lost")
    stage.email_about("lost", "ran dry")
    return Outcome(
        "A warning came first, then the loss", f"Warned first, then reported lost: {job['reason']}."
    )


def escrow_is_topped_up(stage: Stage) -> Outcome:
    """The same with top-ups on: $6 shows in the escrow, but only an hour's rent is left."""
    chain = stage.providers.akash
    dseq = chain.deploy(deposit=6_000_000, settled_blocks_ago=5400)
    stage.service("agent-8", "agents", dseq)
    deposits = stage.until(lambda: chain.deposits(dseq), "nothing was deposited")
    hours = chain.remaining(dseq) / 600_000
    expect(len(deposits) == 1 and 47 < hours < 49, f"{deposits} gave it {hours:.1f} hours")
    return Outcome(
        f"One deposit gave it {hours:.0f} hours",
        f"One deposit of {say_usd(deposits[0] * MICRO)} gave it {hours:.0f} hours.",
    )


def deploy_times_out(stage: Stage) -> Outcome:
    """A deploy call timed out 45 minutes ago, and nobody stored its lease."""
    dseq = stage.providers.akash.deploy(deposit=PLENTY, price=2000, age_blocks=450)
    stage.email_about("orphan", dseq)
    expect(stage.providers.akash.is_open(dseq), "it was closed, though nobody asked")
    return Outcome(
        "Reported as an orphan, and left open",
        f"Deployment {dseq} was reported as an orphan, and left open.",
    )


def deposit_is_locked(stage: Stage) -> Outcome:
    """A deployment never got a lease, and still holds its deposit."""
    chain = stage.providers.akash
    dseq = chain.deploy("28370359", deposit=500_000, price=None, age_blocks=900)
    stage.email_about("locked deposit", "will close it")
    stage.until(lambda: not chain.is_open(dseq), "it was never closed")
    stage.email_about("rental closed", "$0.50 was refunded")
    return Outcome(
        "Closed after a notice; $0.50 came back",
        f"After a notice, deployment {dseq} was closed, and its $0.50 came back.",
    )


def pause_and_resume(stage: Stage) -> Outcome:
    """A customer pauses an agent, and later resumes it."""
    chain, disk, memory = stage.providers.akash, stage.folder / "agent-9", os.urandom(300_000)
    data = disk / "data"
    data.mkdir(parents=True)
    (data / "memory").write_bytes(memory)
    first = chain.deploy(deposit=PLENTY)
    job = stage.service("agent-9", "agents", first, snapshot={"paths": [str(data)]})
    with container(on_akash(job["pod_env"], first), disk):
        stage.job_when("agent-9", "running")
        stage.call("POST", "/jobs/agent-9/pause")
        stage.job_when("agent-9", "paused")
    expect(not chain.is_open(first), "its lease still bills")
    shutil.rmtree(disk)  # Closing a lease destroys its storage.

    stage.call("POST", "/jobs/agent-9/resume")
    pod_env = stage.call("POST", "/jobs/agent-9/attempts")["pod_env"]
    second = chain.deploy(deposit=PLENTY)
    stage.call("PATCH", "/jobs/agent-9", {"rentals": [second]})
    with container(on_akash(pod_env, second), disk):
        stage.job_when("agent-9", "running")
    expect((data / "memory").read_bytes() == memory, "its bytes differ")
    return Outcome(
        f"Came back with the same {len(memory):,} bytes",
        f"{first} was saved and closed; {second} runs with the same {len(memory):,} bytes.",
    )


def pause_is_refused(stage: Stage) -> Outcome:
    """Another pause, but the job's state is not where it should be."""
    chain, disk = stage.providers.akash, stage.folder / "agent-10"
    dseq = chain.deploy(deposit=PLENTY)
    job = stage.service("agent-10", "agents", dseq, snapshot={"paths": [str(disk / "data")]})
    with container(on_akash(job["pod_env"], dseq), disk):
        stage.job_when("agent-10", "running")
        stage.call("POST", "/jobs/agent-10/pause")
        stage.email_about("snapshot failed", "agent-10")
    expect(chain.is_billing(dseq), "it was closed without a snapshot")
    return Outcome(
        "No snapshot, so no close; a person was paged",
        "The snapshot failed, so the lease stayed open and a person was paged.",
    )


def render_runs_away(stage: Stage) -> Outcome:
    """A render has crash-looped for 62 minutes at $0.80 a minute; its orchestrator is dead."""
    runpod = stage.providers.runpod
    pod_env = stage.call("PUT", "/jobs/render-42", BATCH)["pod_env"]
    pod = runpod.create_pod(
        name="render-42", cost="48", volume=50, env=pod_env, age_seconds=3700, crash_every=90
    )
    stage.job_when("render-42", "budget_exceeded")
    cost = runpod.running_cost_of(pod)
    expect(50 - Decimal("0.8") / 3 <= cost <= 50, f"RunPod billed {say_usd(cost)}")
    expect(runpod.status(pod) == "EXITED", "its disk was not kept")
    expect(stage.api.post("/v1/jobs/render-42/attempts").status_code == 409, "a retry was allowed")
    stage.email_about("budget exceeded", "render-42")
    return Outcome(
        f"Stopped at {say_usd(cost)} of $50, disk kept",
        f"Stopped at {say_usd(cost)} of $50.00. Its disk is kept, and a retry is refused.",
    )


def render_keeps_crashing(stage: Stage) -> Outcome:
    """The same render runs out of memory at each start, and its owner allows three failures."""
    runpod = stage.providers.runpod
    pod_env = stage.call("PUT", "/jobs/render-47", BATCH | {"max_crashes": 3})["pod_env"]
    pod = runpod.create_pod(name="render-47", cost="48", volume=50, env=pod_env)
    with crash_loop(on_runpod(runpod, pod), stage.folder / "render-47", "sleep 4; kill -KILL $$"):
        job = stage.job_when("render-47", "budget_exceeded")
    cost = runpod.running_cost_of(pod)
    expect(cost < 5, f"RunPod billed {say_usd(cost)}")
    expect(runpod.status(pod) == "EXITED", "its disk was not kept")
    return Outcome(
        f"Stopped at {say_usd(cost)} of $50, disk kept",
        f"Stopped at {say_usd(cost)} of $50.00, with its disk kept: {job['reason']}.",
    )


def pod_is_forgotten(stage: Stage) -> Outcome:
    """Two pods were started by hand: one three days ago, and one with a limit in its name."""
    runpod = stage.providers.runpod
    old = runpod.create_pod(name="dev-notebook", cost="0.69", volume=20, age_seconds=3 * 86400)
    new = runpod.create_pod(name="dev-test-lg-1usd", cost="15", volume=20, age_seconds=185)
    email = stage.email_about("long running", old)
    stage.email_about("ended by policy", new)
    expect(runpod.is_billing(old), "a pod with no limit was ended")
    expect(runpod.status(new) == "EXITED", "the pod with a limit has lost its disk")
    cost = runpod.running_cost_of(new)
    expect(cost <= 1, f"RunPod billed {say_usd(cost)}")
    stopped = f"The policy stopped the other at {say_usd(cost)}, and its disk is kept."
    return Outcome(
        f"One reported; one stopped at {say_usd(cost)} of $1",
        f"{email.body.splitlines()[0]} {stopped}",
    )


def job_is_too_dear(stage: Stage) -> Outcome:
    """A customer with a $100 cap asks for a render that would cost more."""
    stage.call("PUT", "/tenants/studio", {"monthly_cap_usd": "100"})
    work = {"samples": 512, "tiles": 16, "frames": 240}
    asked = {"account": "render", "work": work, "signature": {"blender": "4.2"}, "gpu": "any"}
    quote = stage.call(
        "POST",
        "/quotes",
        asked | {"pods": 8, "rate_usd_per_hour": 6, "fallback_seconds_per_unit": 0.04},
    )
    job = {"account": "render", "kind": "batch", "tenant": "studio", "quote": quote["id"]}
    answer = stage.api.put("/v1/jobs/render-43", json=job)
    expect(answer.status_code == 409 and "left of" in answer.text, f"it answered {answer.text}")
    return Outcome(
        "Refused before it had spent anything", f"Refused at admission. {answer.json()['detail']}."
    )


def render_needs_longer(stage: Stage) -> Outcome:
    """A sound render takes 90 minutes, and its owner allowed it 60."""
    runpod, one_hour = stage.providers.runpod, BATCH | {"max_runtime": "1h"}
    asked = {"account": "render", "work": {"frames": 90}, "signature": "long", "gpu": "any"}
    quote = stage.call(
        "POST", "/quotes", asked | {"rate_usd_per_hour": 2, "fallback_seconds_per_unit": 60}
    )
    answer = stage.api.put("/v1/jobs/render-44", json=one_hour | {"quote": quote["id"]})
    expect(answer.status_code == 409 and "max_runtime" in answer.text, f"it answered {answer.text}")
    default = stage.call("PUT", "/jobs/render-44", BATCH | {"quote": quote["id"]})["max_runtime"]
    expect(default == "4h", f"its runtime is {default} by default")
    stage.call("POST", "/jobs/render-44/finish")

    # With no quote, nothing says that an hour is too short until the hour is nearly over.
    pod_env, left = stage.call("PUT", "/jobs/render-45", one_hour)["pod_env"], 40
    pod = runpod.create_pod(name="render-45", cost="2", env=pod_env, age_seconds=3600 - left)
    hour_ends = time.monotonic() + left
    # The owner waits for the guard's warning, but on a busy machine not until it is too late.
    with suppress(WrongOutcome):
        stage.email_about("near limit", "render-45", patience=left - 25)
    stage.call("PATCH", "/jobs/render-45", {"max_runtime": "2h"})
    stage.job_when("render-45", "running")
    stage.until(lambda: time.monotonic() > hour_ends, "its hour never passed")
    expect(runpod.is_billing(pod), "it was ended at its old limit")
    return Outcome(
        "Extended in its last minute, and ran on",
        f"With a quote, 60 minutes were refused at admission, and the default is {default}. "
        "With none, it was extended in its last minute, and ran on past the hour.",
    )


def spend_is_reported(stage: Stage) -> Outcome:
    """Somebody started a costly pod by hand, where no job and no cap knows of it."""
    # Spend counts from midnight UTC, so the day must not end during the incident. Early in the day,
    # the pod needs a higher price.
    stage.until(lambda: midnight(utcnow() + 30 * SECOND) <= utcnow(), "the day never ended")
    age = min((utcnow() - midnight(utcnow())).seconds + 5, 5 * 3600)
    stage.providers.runpod.postpaid = True
    pod = stage.providers.runpod.create_pod(name="by-hand", cost=210 * 3600 // age, age_seconds=age)
    email = stage.email_about("has spent over $200", "by-hand")
    stage.providers.runpod.terminate_pod(pod)
    stage.email_about("has spent over $50", "render")
    slack = stage.providers.slack.received
    stage.until(lambda: any(b"over $200" in each.body for each in slack), "Slack heard nothing")
    expect(not any(b"over $50" in each.body for each in slack), "Slack got the $50 alert")
    return Outcome(
        "E-mail at $50, and Slack too at $200",
        f"E-mail at $50, and Slack too at $200. {email.body.splitlines()[0]}",
    )


def guard_is_dead(stage: Stage) -> Outcome:
    """A render crash-loops up to its $50 cap again, and this time the guard is dead too."""
    runpod = stage.providers.runpod
    pod_env = stage.call("PUT", "/jobs/render-46", BATCH)["pod_env"]
    stage.kill_guard()
    pod = runpod.create_pod(name="render-46", cost="48", volume=50, env=pod_env, age_seconds=3747)
    env = on_runpod(runpod, pod)
    with crash_loop(env, stage.folder / "render-46", "sleep 0.5; kill -KILL $$"):
        stage.until(lambda: not runpod.is_billing(pod), "the pod never ended")
    cost = runpod.running_cost_of(pod)
    expect(runpod.ended_by(pod) == env["RUNPOD_API_KEY"], "it was not its agent that ended it")
    expect(50 <= cost < 51, f"RunPod billed {say_usd(cost)}")
    expect(runpod.status(pod) == "EXITED", "its disk was not kept")
    return Outcome(
        f"The pod stopped itself at {say_usd(cost)} of $50",
        f"With all of AWS gone, its agent stopped the pod at {say_usd(cost)}. Its disk is kept.",
    )


INCIDENTS: list[Callable[[Stage], Outcome]] = [
    escrow_runs_dry,
    escrow_is_topped_up,
    deploy_times_out,
    deposit_is_locked,
    pause_and_resume,
    pause_is_refused,
    pod_is_lost,
    instance_is_outbid,
    render_runs_away,
    render_keeps_crashing,
    pod_is_forgotten,
    job_is_too_dear,
    render_needs_longer,
    spend_is_reported,
]
# The finale plays after the other incidents, since it shuts their guard down.
FINALE = guard_is_dead
