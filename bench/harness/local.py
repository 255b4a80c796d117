"""The real local stack on the wall clock, with the simulators behind it."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from leaseguard.runtime.config_file import build_config
from leaseguard_local.simulated import simulated
from leaseguard_local.stack import local_stack


@contextmanager
def running(schedules):
    with (
        local_stack(schedules=schedules, LAMBDA_ACCOUNT_CONCURRENCY="10") as stack,
        simulated() as providers,
    ):
        providers.grant(stack.akash_address)
        stack.push(build_config(providers.settings()), providers.secrets())
        headers = {"authorization": f"Bearer {stack.issue_token()}"}
        with httpx.Client(base_url=stack.api, headers=headers, timeout=60, trust_env=False) as api:

            def call(method, path, body=None):
                answer = api.request(method, f"/v1{path}", json=body)
                if not answer.is_success:
                    raise RuntimeError(f"{method} {path} answered {answer.text}")
                return answer.json()

            yield SimpleNamespace(stack=stack, runpod=providers.runpod, call=call)


def seconds_until(holds, what, every=0.05, patience=300):
    start = time.monotonic()
    while not holds():
        if time.monotonic() - start > patience:
            raise TimeoutError(f"{what} took over {patience} s")
        time.sleep(every)
    return time.monotonic() - start
