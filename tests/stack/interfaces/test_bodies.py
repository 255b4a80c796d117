"""The API accepts or refuses any malformed body, and the passes survive it."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.mangling import mangled

JOB = {"account": "render", "kind": "batch", "cap_usd": "50", "max_runtime": "1h"}
POD = {"image": "a", "gpu": {"id": "b"}, "env": {"A": "b"}}
QUOTE = {"account": "render", "work": {"frames": 9}, "signature": {"a": 1}, "gpu": "g", "pods": 2}
REPORT = {"protocol": 1, "rental": "pod1", "boot": "b", "uptime_seconds": 5, "phase": "held"}
BODIES = {
    "PUT /jobs/new-{n}": JOB
    | {"snapshot": {"paths": ["/a"], "timeout": "1m"}, "launch": {"runpod": POD}},
    "PATCH /jobs/render-1": {"cap_usd": "60", "max_runtime": "2h", "rentals": ["pod1"]},
    "PUT /jobs/akash-{n}": {
        "account": "agents",
        "kind": "service",
        "expect": {"manifest_hash": "0" * 64},
    },
    "PUT /jobs/kept-{n}": JOB
    | {"snapshot": {"paths": ["/a"], "every": "5m", "before": ["sync"]}, "labels": {"a": "b"}}
    | {"launch": {"runpod": POD}, "recover": {"accounts": ["render"], "max_per_day": 2}}
    | {"max_crashes": 3, "on_exit": "stop", "unused_after": "30m"},
    "POST /jobs/render-1/move": {"account": "agents"},
    "POST /sign-ins": {"name": "phone", "scope": "read"},
    "POST /sign-ins/redeem": {"code": "lg_a_b"},
    "POST /quotes": QUOTE | {"rate_usd_per_hour": "2", "fallback_seconds_per_unit": "3"},
    "PUT /tenants/acme": {"monthly_cap_usd": "5", "require_quote": True},
    "PUT /accounts/agents/inventory": {"as_of": "2027-01-12T09:00:00Z", "rentals": ["7"]},
    "POST /agent/report": REPORT
    | {"snapshot": {"id": "s", "state": "uploaded", "parts": 1}, "complaints": ["c"]},
}


def test_an_agent_may_report_any_uptime(world):
    token = world.batch(snapshot={"paths": ["/a"]})["pod_env"]["LEASEGUARD_POD_TOKEN"]
    body = REPORT | {"uptime_seconds": 2**62, "quiet_seconds": 2**62}
    headers = {"authorization": f"Bearer {token}"}
    assert world.api.post("/v1/agent/report", json=body, headers=headers).status_code == 200


@pytest.mark.slow
def test_a_mangled_body_is_never_a_server_error(world):
    pod_token, numbers = world.batch()["pod_env"]["LEASEGUARD_POD_TOKEN"], itertools.count()

    @settings(max_examples=700, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def send(data):
        request = data.draw(st.sampled_from(list(BODIES)))
        method, path = request.format(n=next(numbers)).split()
        headers = {"authorization": f"Bearer {pod_token}"} if path == "/agent/report" else {}
        body = data.draw(mangled(BODIES[request]))
        answer = world.api.request(method, f"/v1{path}", json=body, headers=headers)
        assert answer.status_code < 500, world.failures

    send()
    world.passes()
    assert not any("stored records" in finding["message"] for finding in world.findings())
