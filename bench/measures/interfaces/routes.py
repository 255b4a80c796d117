"""One call of every route, in the order of a job's life."""

import tarfile
from datetime import UTC, datetime

from leaseguard.api.routes import ROUTES
from tests.harness.pods import Agent
from tests.harness.world import HOUR

QUOTE = {"account": "render", "gpu": "NVIDIA L4", "work": {"frames": 9}, "signature": "scene"}
QUOTE |= {"rate_usd_per_hour": "1", "fallback_seconds_per_unit": 30}
PAGE_VIEWS = ("?", "?view=spend", "?view=find")


def new_job(world, name, register):
    """Starts a pod with an agent. `register` takes the job's terms, and returns its answer."""
    pod = world.runpod.create_pod(name=name, cost="1", volume=10)
    terms = {"account": "render", "kind": "service", "cap_usd": "50", "rentals": [pod]}
    env = register(terms | {"snapshot": {"paths": ["/data"]}})["pod_env"]
    world.runpod.on_start = lambda started: Agent(world, env, started, _archive())
    Agent(world, env, pod, _archive())
    world.run(1)
    return pod, env


def _archive():
    folder = tarfile.TarInfo("data")
    folder.type, folder.mode = tarfile.DIRTYPE, 0o755
    return folder.tobuf() + tarfile.TarInfo("data/state").tobuf() + bytes(1024)


def call_all(world, name, timed):
    """`timed` takes a label and an action, and returns the action's result."""

    def call(method, pattern, body=None, query="", **names):
        path = pattern.format(job_id=name, name=name, account="render", **names) + query
        label = f"{method} {pattern}{query.partition('=')[0] if 'job=' in query else query}"
        answer = timed(label.rstrip("?"), lambda: world.api.request(method, path, json=body))
        if not answer.is_success:
            raise RuntimeError(f"{label}: {answer.text}")
        return answer.json() if "json" in answer.headers["content-type"] else None

    job, rental = "/v1/jobs/{job_id}", "/v1/accounts/{account}/rentals/{rental_id}"
    pod, _ = new_job(world, name, lambda terms: call("PUT", job, terms))
    call("PATCH", job, {"cap_usd": "60"})
    call("POST", f"{job}/snapshot")
    world.run(20)
    (snapshot,) = call("GET", f"{job}/snapshots")["snapshots"]
    call("GET", f"{job}/snapshots/{{snapshot_id}}", query="?packs=true", snapshot_id=snapshot["id"])
    call("POST", f"{job}/packs", {"names": [f"{snapshot['id']}/{'0' * 64}"]})
    for pattern, query in [(job, ""), ("/v1/why/{name}", ""), ("/v1/page/view", f"?job={name}")]:
        call("GET", pattern, query=query)
    for route in ("question", "outcome"):
        call("GET", f"/v1/page/{route}", query=f"?job={name}&do=finish")
    call("PUT", f"{rental}/protection", {"note": "ours"}, rental_id=pod)
    call("DELETE", f"{rental}/protection", rental_id=pod)
    for order in ("pause", "collect", "pause", "resume", "attempts"):
        call("POST", f"{job}/{order}")
        world.run(20)
    call("POST", f"{job}/move", {"account": "render"})
    call("POST", f"{job}/rentals/{{rental_id}}/close", rental_id=pod)
    world.run(10)
    call("POST", f"{rental}/close", {"discard": True}, rental_id=pod)
    world.run(10)
    call("POST", f"{job}/finish", {"discard": True})
    _call_the_rest(world, call)


def _call_the_rest(world, call):
    lists = ("jobs", "status", "findings", "events", "estimates", "report", "tenants", "tokens")
    for path in ("/", "/v1/hold", "/v1/page", *(f"/v1/{each}" for each in lists)):
        call("GET", path)
    for query in PAGE_VIEWS:
        call("GET", "/v1/page/view", query=query)
    call("GET", "/v1/page/rows/{list_name}", list_name="jobs")
    call("POST", "/v1/quotes", QUOTE)
    tenant, cap = "/v1/tenants/{tenant_id}", {"monthly_cap_usd": "100"}
    for method, pattern in [("PUT", tenant), ("POST", f"{tenant}/raise"), ("GET", tenant)]:
        call(method, pattern, None if method == "GET" else cap, tenant_id="acme")
    ids = {"as_of": datetime.now(UTC).isoformat(), "rentals": world.runpod.pod_ids()}
    call("PUT", "/v1/accounts/{account}/inventory", ids)
    call("POST", "/v1/findings/{finding_id}/snooze", finding_id=a_finding(world))
    call("DELETE", "/v1/accounts/{account}/brake")
    call("PUT", "/v1/hold", {"on": False})
    issued = call("POST", "/v1/tokens", {"name": "any", "scope": "read"})
    call("DELETE", "/v1/tokens/{token_id}", token_id=issued["id"])
    code = call("POST", "/v1/sign-ins")["url"].partition("#")[2]
    device = call("POST", "/v1/sign-ins/redeem", {"code": code})["token"]
    world.api.headers["authorization"] = f"Bearer {device}"
    call("POST", "/v1/sign-out")
    world.api.headers["authorization"] = f"Bearer {world.token}"


def add_a_finding(world):
    world.runpod.create_pod(status="EXITED", volume=10, age_seconds=HOUR)


def a_finding(world):
    return world.call("GET", "/findings")["findings"][0]["id"]


def missing(labels):
    """Returns the routes that were not timed. The agent's are timed as it calls them."""
    timed = {label.partition("?")[0] for label in labels}
    return {f"{r.method} {r.path}" for r in ROUTES if r.scope != "pod"} - timed


def is_about_one_job(label):
    return any(part in label for part in ("{job_id}", "{name}", "{rental_id}", "?job", "/agent/"))
