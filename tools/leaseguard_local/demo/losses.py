"""The demo's incidents in which a job loses its rental, and comes back by itself."""

import shutil
import time
from collections.abc import Callable
from typing import Any

from leaseguard.model.job import MARKER
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.demo.stage import Outcome, Stage, expect

_POD = {"image": "train:1", "gpu": {"id": "NVIDIA GeForce RTX 4090", "count": 1}}


def pod_is_lost(stage: Stage) -> Outcome:
    """A training run is saved while it works, and then its host goes away."""
    runpod = stage.providers.runpod
    pod = runpod.create_pod(env=_register(stage, "train-5", "render"))
    lost = _lose(stage, "train-5", on_runpod(runpod, pod), lambda: runpod.terminate_pod(pod))
    return Outcome(lost.brief, f"{pod} was lost {lost.told}")


def instance_is_outbid(stage: Stage) -> Outcome:
    """The same run on an interruptible instance at Vast.ai is outbid, and later wins again."""
    vast = stage.providers.vast
    env = _register(stage, "train-6", "spot")
    instance = vast.create(env=env, bid=True, disk=40, age_seconds=10)
    lost = _lose(stage, "train-6", vast.env_of(instance), lambda: vast.outbid(instance))

    vast.free_gpus(instance)
    disk = stage.folder / "train-6-again"
    with container(vast.env_of(instance), disk, f"touch '{disk}/worked'; cat"):
        stage.until(lambda: not vast.is_billing(instance), "it billed on beside the new pod")
    expect(not (disk / "worked").exists(), "two copies have worked")
    again = "When it came back, it was stopped before any work."
    return Outcome(lost.brief, f"Instance {instance} was outbid {lost.told} {again}")


def _register(stage: Stage, job_id: str, account: str) -> Any:
    terms = {
        "account": account,
        "kind": "batch",
        "cap_usd": "50",
        "snapshot": {"paths": [str(stage.folder / job_id / "data")], "every": "15s"},
        "launch": {"runpod": _POD},
        "recover": {"accounts": ["render"]},
    }
    return stage.call("PUT", f"/jobs/{job_id}", terms)["pod_env"]


def _lose(stage: Stage, job_id: str, env: dict[str, str], lose: Callable[[], None]) -> Outcome:
    runpod, disk = stage.providers.runpod, stage.folder / job_id
    log = disk / "data" / "steps.log"
    log.parent.mkdir(parents=True)
    with container(env, disk, f"while sleep 1; do echo step >> '{log}'; done"):
        stage.until(lambda: stage.call("GET", f"/jobs/{job_id}")["snapshot"], "it was never saved")
        lose()
    done, lost_at = log.read_text().count("step"), time.monotonic()
    shutil.rmtree(disk)

    def find_new_pod() -> str | None:
        return next((p for p in runpod.pod_ids() if runpod.env_of(p).get(MARKER) == job_id), None)

    pod = stage.until(find_new_pod, "no new pod was launched")
    with container(on_runpod(runpod, pod), disk):
        stage.email_about("recovered", job_id)
    kept = log.read_text().count("step")
    expect(0 < kept <= done, f"it has {kept} of its {done} steps")
    return Outcome(
        f"Went on in a new pod from step {kept} of {done}",
        f"after step {done}. Within {time.monotonic() - lost_at:.0f} seconds, the guard had the "
        f"job running on RunPod's {pod} from step {kept}, and sent a notice.",
    )
