"""Promise 8: a runaway render meets each cost layer with the others broken.

The schedules are off throughout, and a pass runs only where a test invokes it.
"""

from datetime import time
from decimal import Decimal

import pytest

from leaseguard.model.errors import GuardError
from leaseguard.model.job import Job
from leaseguard.model.times import utcnow
from leaseguard.services import aws
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.simulators.server import Fault, Response
from tests.agent.helpers import until
from tests.e2e.live import SECONDS_TO_CAP


def remove(live, *functions):
    for name in functions:
        aws.client("lambda").delete_function(FunctionName=live.stack.resources[name])


def deny_the_table(live):
    deny = '{"Statement": [{"Effect": "Deny", "Action": "dynamodb:*", "Resource": "*"}]}'
    for name, role in live.stack.resources.items():
        if name.endswith("Role"):
            aws.client("iam").put_role_policy(RoleName=role, PolicyName="deny", PolicyDocument=deny)
    with pytest.raises(GuardError, match="AccessDenied"):
        live.stack.invoke("TickBudgets")


def test_admission_alone_refuses_it(live):
    remove(live, "TickBudgets", "ReconcileLeases", "Pause", "WatchSpend")
    live.call("PUT", "/tenants/studio", {"monthly_cap_usd": "50", "require_quote": True})
    asked = {"account": "render", "work": {"frames": 240}, "signature": "scene", "gpu": "any"}
    quote = live.call(
        "POST", "/quotes", asked | {"rate_usd_per_hour": 48, "fallback_seconds_per_unit": 30}
    )
    job = {"account": "render", "kind": "batch", "tenant": "studio", "quote": quote["id"]}
    refusal = live.api.put("/jobs/render", json=job)
    assert (refusal.status_code, "$118.08" in refusal.text) == (409, True), refusal.text


def test_the_ticker_alone_stops_it(live):
    env, table = live.register("render", cap_usd="500"), live.stack.guard.table
    remove(live, "Api", "WatchSpend")
    live.reconcile()  # This warms the function up, so that a busy machine does not use up the lead.
    live.stack.invoke("TickBudgets")
    pod = live.runaway(env, SECONDS_TO_CAP - 17)
    live.reconcile()
    remove(live, "ReconcileLeases")
    live.runpod.faults.append(Fault("GET /v2/pods$", Response(503)))
    # A pass that saw the cap this near would set the timer itself. With the cap put in afterwards,
    # the record is the one that a pass an hour ago would have left.
    job = table.save(table.get(Job, "render").with_terms(cap_usd=Decimal(50)))
    assert (job.state, job.activity) == ("running", None)

    live.stack.invoke("TickBudgets")
    assert "render has ended at its limit" in live.email_about("budget exceeded").body
    assert 50 - Decimal("0.8") / 3 <= live.runpod.cost_of(pod) <= 50


def test_the_deadline_alone_stops_it(live, tmp_path):
    env = live.register("render")
    deny_the_table(live)
    remove(live, "Api", "WatchSpend")
    pod = live.runaway(env, SECONDS_TO_CAP - 2)
    with container(on_runpod(live.runpod, pod), tmp_path):
        until(lambda: live.runpod.status(pod) is None)
    assert live.runpod.ended_by(pod) not in ("owner", "credit")
    assert 49 < live.runpod.cost_of(pod) < 51


def test_a_job_that_its_agent_ended_is_budget_exceeded_and_not_lost(live, tmp_path):
    pod = live.runaway(live.register("render"), SECONDS_TO_CAP + 18)
    remove(live, "Pause")
    live.reconcile()
    with container(on_runpod(live.runpod, pod), tmp_path):
        until(lambda: live.runpod.status(pod) is None)
    live.reconcile()
    assert live.job("render")["state"] == "budget_exceeded"


def test_the_spend_alert_alone_reports_it(live):
    # Spend counts from midnight UTC, so these are thresholds that the render passes in 15 seconds.
    # `test_spend.py` has the default ones. The day must not end under the test.
    until(lambda: time(0, 0, 20) < utcnow().time() < time(23, 59), patience=120)
    email_usd, slack_usd = "0.05", "0.20"
    live.configure(spend={"email_usd": email_usd, "slack_usd": slack_usd})
    deny_the_table(live)
    remove(live, "Api", "Notify")
    pod = live.runaway({}, 5 * 3600)
    live.stack.invoke("WatchSpend")
    assert pod in live.email_about(f"over ${email_usd}").body
    assert f"over ${slack_usd}".encode() in until(lambda: live.slack.received)[0].body
