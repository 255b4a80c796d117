from contextlib import contextmanager

import httpx

from leaseguard.model.config import build_config
from leaseguard_local.simulated import simulated
from leaseguard_local.stack import local_stack
from tests.agent.helpers import until


class Live:
    def __init__(self, stack, providers):
        self.stack, self.akash, self.runpod = stack, providers.akash, providers.runpod
        self.slack, self._emails = providers.slack, []
        self.runpod.quotas = None  # tests run passes far more often than each minute
        providers.grant(stack.akash_address)
        stack.push(build_config(providers.settings()), providers.secrets())
        headers = {"authorization": f"Bearer {stack.issue_token()}"}
        self.api = httpx.Client(base_url=f"{stack.api}/v1", headers=headers, timeout=60)

    def call(self, method, path, body=None):
        answer = self.api.request(method, path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def register(self, job, **fields):
        body = {"account": "render", "kind": "batch", "cap_usd": "50"} | fields
        return self.call("PUT", f"/jobs/{job}", body)["pod_env"]

    def reconcile(self):
        self.stack.invoke("ReconcileLeases")

    def job_when(self, job, state):
        return until(lambda: (now := self.call("GET", f"/jobs/{job}"))["state"] == state and now)

    def email_about(self, words):
        def find():
            self._emails += self.stack.new_emails()
            return next((email for email in self._emails if words in email.subject), None)

        return until(find)


@contextmanager
def live_stack(**options):
    with simulated() as providers, local_stack(**options) as stack:
        yield Live(stack, providers)
