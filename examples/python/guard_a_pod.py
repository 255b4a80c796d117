"""The least that guards a job: a pod that cannot cost more than $5, or run over an hour.

python guard_a_pod.py JOB
"""

import sys

from pods import create_pod

from leaseguard_client import Client

if len(sys.argv) != 2:
    sys.exit(__doc__)

guard = Client.from_environment()  # LEASEGUARD_URL and LEASEGUARD_TOKEN
job = guard.register(sys.argv[1], account="render", kind="batch", cap_usd="5", max_runtime="1h")
try:
    pod = create_pod(job.id, env=job.pod_env)  # the variables tie the pod to its job
    guard.amend(job.id, rentals=[pod])  # so that `wait` waits for it, however soon it ends
    input(f"{pod} is at work. Press Enter when it is done.\n")
finally:
    guard.finish(job.id, discard=True)
print(f"It cost ${guard.wait(job.id).spent_usd:.2f}.")
