from contextlib import contextmanager

import httpx

from leaseguard.runtime.config_file import build_config
from leaseguard_local.simulated import simulated
from leaseguard_local.stack import local_stack
from tests.agent.helpers import until

SECONDS_TO_CAP = 3750  # A pod at $0.80 a minute spends $50 in this time.
WORKLOAD = "echo >> starts; exec cat"


def starts(disk):
    return (disk / "starts").read_text().count("\n") if (disk / "starts").exists() else 0


class Live:
    def __init__(self, stack, providers, token=None):
        """With a token, the stack has already been set up."""
        self.stack, self.akash, self.runpod = stack, providers.akash, providers.runpod
        self.slack, self._emails = providers.slack, []
        self.runpod.quotas = None  # Tests run passes far more often than once a minute.
        providers.grant(stack.akash_address)
        self._providers = providers
        if token is None:
            self.configure()
        headers = {"authorization": f"Bearer {token or stack.issue_token()}"}
        self.api = httpx.Client(base_url=f"{stack.api}/v1", headers=headers, timeout=60)

    def configure(self, agents=(), **sections):
        settings = self._providers.settings() | sections
        settings["accounts"]["agents"].update(agents)
        self.stack.push(build_config(settings), self._providers.secrets())

    def call(self, method, path, body=None):
        answer = self.api.request(method, path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def register(self, job, **fields):
        body = {"account": "render", "kind": "batch", "cap_usd": "50"} | fields
        return self.call("PUT", f"/jobs/{job}", body)["pod_env"]

    def runaway(self, env, seconds_old):
        return self.runpod.create_pod(cost="48", env=env, age_seconds=seconds_old, crash_every=90)

    def reconcile(self):
        self.stack.invoke("ReconcileLeases")

    def job(self, job):
        return self.call("GET", f"/jobs/{job}")

    def job_when(self, job, state):
        return until(lambda: (now := self.job(job))["state"] == state and now)

    def event(self, type_):
        """The feed trails the table, since Notify numbers its events."""

        def find():
            events = self.call("GET", "/events")["events"]
            return next((event for event in events if event["type"] == type_), None)

        return until(find)

    def email_about(self, words):
        def find():
            self._emails += self.stack.new_emails()
            return next((email for email in self._emails if words in email.subject), None)

        return until(find)


@contextmanager
def live_stack(**options):
    with simulated() as providers, local_stack(**options) as stack:
        yield Live(stack, providers)
