"""Promise 8: the runaway render of scenario E meets each cost layer with the others broken.

The schedules are off throughout, and a pass runs only where a test invokes it.
"""

from decimal import Decimal

import pytest

from leaseguard.model.errors import GuardError
from leaseguard.services import aws
from leaseguard_local.containers import container, on_runpod
from tests.agent.helpers import until

SECONDS_TO_CAP = 3750  # $50 at $0.80 a minute


def runaway(live, env, seconds_old):
    return live.runpod.create_pod(cost="48", env=env, age_seconds=seconds_old, crash_every=90)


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
    assert (refusal.status_code, "$115.20" in refusal.text) == (409, True)


def test_the_ticker_alone_stops_it(live):
    env = live.register("render")
    remove(live, "Api", "WatchSpend")
    live.reconcile()  # warm, so that a busy test machine does not eat the lead
    pod = runaway(live, env, SECONDS_TO_CAP - 18)
    live.reconcile()
    assert "render was stopped" in live.email_about("budget exceeded").body
    assert 50 - Decimal("0.8") / 3 <= live.runpod.cost_of(pod) <= 50


def test_the_deadline_alone_stops_it(live, tmp_path):
    env = live.register("render")
    deny_the_table(live)
    remove(live, "Api", "WatchSpend")
    pod = runaway(live, env, SECONDS_TO_CAP - 2)
    with container(on_runpod(live.runpod, pod), tmp_path):
        until(lambda: live.runpod.status(pod) is None)
    assert live.runpod.ended_by(pod) not in ("owner", "credit")
    assert 49 < live.runpod.cost_of(pod) < 51


def test_a_job_that_its_agent_ended_is_budget_exceeded_and_not_lost(live, tmp_path):
    pod = runaway(live, live.register("render"), SECONDS_TO_CAP + 18)
    remove(live, "Pause")
    live.reconcile()
    with container(on_runpod(live.runpod, pod), tmp_path):
        until(lambda: live.runpod.status(pod) is None)
    live.reconcile()
    assert live.call("GET", "/jobs/render")["state"] == "budget_exceeded"


def test_the_spend_alert_alone_reports_it(live):
    deny_the_table(live)
    remove(live, "Api", "Notify")
    live.runpod.postpaid = True
    # Dear enough to pass both thresholds even seconds after midnight, when the day starts afresh.
    pod = live.runpod.create_pod(cost="800000", age_seconds=60)
    until(lambda: live.stack.invoke("WatchSpend") or live.slack.received)
    assert pod in live.email_about("over $50.00").body
    assert b"over $200.00" in live.slack.received[0].body
