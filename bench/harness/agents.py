"""The real agent, as the entrypoint of a pod on the local stack."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def agent(here, home, pod_env):
    pod = here.runpod.create_pod(env=pod_env, age_seconds=60)
    here.stack.invoke("ReconcileLeases")
    started = home / f"started-{pod}"
    environment = pod_env | {
        "PATH": os.environ["PATH"],
        "RUNPOD_POD_ID": pod,
        "RUNPOD_API_KEY": here.runpod.pod_key(pod),
        "LEASEGUARD_STATE_DIR": str(home / pod),
    }
    workload = ["sh", "-c", 'touch "$0"; exec sleep 600', started]
    command = [sys.executable, "-S", home / "leaseguard-pod", "--", *workload]
    with (
        (home / f"{pod}.log").open("w+") as log,
        subprocess.Popen(command, env=environment, stderr=log, start_new_session=True) as process,
    ):
        try:
            yield process, started
        except TimeoutError as error:
            error.add_note(Path(log.name).read_text())
            raise
        finally:
            process.terminate()  # The agent forwards the signal to the workload.
            time.sleep(0.2)
            os.killpg(process.pid, signal.SIGKILL)
