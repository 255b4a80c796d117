"""The API for jobs, inventory, status and events."""

from datetime import UTC, datetime

import pytest

from leaseguard.admin import tokens
from leaseguard.admin.rules.recovery import skip_numbers
from leaseguard.api.routes import ROUTES
from leaseguard.model.record import Cursor
from tests.harness.world import HOUR, MINUTE

BATCH = {"account": "render", "kind": "batch", "cap_usd": "50"}


def test_a_repeat_changes_nothing_and_undoes_no_patch(world):
    first = world.api.put("/v1/jobs/render-1", json=BATCH)
    assert (first.status_code, first.json()["max_runtime"]) == (201, "4h")
    assert first.json()["pod_env"]["LEASEGUARD_JOB"] == "render-1"
    assert world.batch(cap=50.0) == first.json()

    world.call("PATCH", "/jobs/render-1", {"cap_usd": "80"})
    assert world.batch()["cap_usd"] == "80.00"
    assert [e["type"] for e in world.events() if e["job"]] == ["job.admitted", "job.amended"]

    other = world.api.put("/v1/jobs/render-1", json=BATCH | {"cap_usd": "60"})
    assert (other.status_code, other.json()["detail"][:7]) == (409, "cap_usd")


def test_a_job_registered_after_launch_is_metered_and_armed_at_once(world):
    pod = world.runpod.create_pod(cost="48", age_seconds=62 * MINUTE)
    world.passes()
    job = world.batch(rentals=[pod])
    assert (job["state"], job["spent_usd"]) == ("running", "49.60")
    world.run(25)
    assert world.runpod.status(pod) is None


def test_a_rental_has_one_job_and_the_owners_word_beats_a_mark(world):
    world.batch("marked")
    pod = world.pod("marked")
    world.batch("named", rentals=[pod])
    world.passes()
    assert (world.job("named")["state"], world.job("marked")["state"]) == ("running", "admitted")

    taken = world.api.put("/v1/jobs/third", json=BATCH | {"rentals": [pod]})
    assert (taken.status_code, "belongs to job named" in taken.text) == (409, True)
    assert world.api.get("/v1/jobs/third").status_code == 404


@pytest.mark.parametrize(
    ("volume", "body", "left"),
    [(0, None, None), (10, None, "EXITED"), (10, {"discard": True}, None)],
)
def test_finish_closes_and_keeps_a_disk_unless_told_to_discard(world, volume, body, left):
    world.batch()
    pod = world.pod(volume=volume)
    world.passes()
    for _ in range(2):
        answer = world.api.post("/v1/jobs/render-1/finish", json=body)
        assert (answer.status_code, answer.json()["state"]) == (202, "closing")
    world.run(10)
    assert (world.runpod.status(pod), world.job()["state"]) == (left, "finished")
    assert world.api.post("/v1/jobs/render-1/finish").status_code == 202
    assert world.api.patch("/v1/jobs/render-1", json={"cap_usd": 99}).status_code == 409
    assert world.api.put("/v1/jobs/render-1", json=BATCH).status_code == 409


@pytest.mark.parametrize("named", [True, False])
def test_finish_covers_a_pod_that_no_pass_has_seen_yet(world, named):
    world.batch()
    world.skip(1)
    pod = world.pod()
    if named:
        world.call("PATCH", "/jobs/render-1", {"rentals": [pod]})
    world.skip(1)
    world.call("POST", "/jobs/render-1/finish")
    world.run(MINUTE + 10)
    assert (world.runpod.status(pod), world.job()["state"]) == (None, "finished")


def test_a_pod_launched_after_its_job_finished_is_an_orphan_and_is_not_closed(world):
    world.batch()
    world.passes()
    world.call("POST", "/jobs/render-1/finish")
    world.skip(MINUTE)
    pod = world.pod()
    world.skip(HOUR)
    world.run(MINUTE)
    assert (world.runpod.is_billing(pod), world.findings()[0]["kind"]) == (True, "orphan")


def test_a_limit_is_refused_where_it_could_not_be_kept(world):
    world.configure(render={"write_key": None})
    refusal = world.api.put("/v1/jobs/a", json=BATCH)
    assert (refusal.status_code, "write_key" in refusal.text) == (409, True)
    world.service("b", "render")
    assert world.api.patch("/v1/jobs/b", json={"cap_usd": "5"}).status_code == 409


def test_jobs_are_listed_page_by_page_finished_ones_last(world):
    for name in "abcde":
        world.batch(name)
    for name in "ab":
        world.call("POST", f"/jobs/{name}/finish")
    page, seen = world.call("GET", "/jobs", limit=2), []
    while True:
        seen += [job["id"] for job in page["jobs"]]
        if not page["next"]:
            break
        page = world.call("GET", "/jobs", limit=2, after=page["next"])
    assert seen == list("cdeab")
    assert len(world.call("GET", "/jobs", state="finished")["jobs"]) == 2
    assert not world.call("GET", "/jobs", account="agents")["jobs"]


def test_a_large_status_comes_in_pages_that_miss_nothing(world, monkeypatch):
    monkeypatch.setattr("leaseguard.status.queries.STATUS_ROWS_A_PAGE", 4)
    pods = [world.runpod.create_pod(status="EXITED", volume=10) for _ in range(5)]
    world.passes()
    pages = [world.status()]
    while pages[-1]["next"]:
        pages.append(world.call("GET", "/status", after=pages[-1]["next"]))
    assert [rental["id"] for page in pages for rental in page["rentals"]] == sorted(pods)
    assert sum(len(page["findings"]) for page in pages) == 5


def test_the_event_cursor_skips_nothing(world):
    for number in range(5):
        world.batch(f"job-{number}")
    everything, after, walked = world.events(), "0", []
    while (page := world.call("GET", "/events", after=after, limit=2))["events"]:
        walked, after = walked + page["events"], page["next"]
    assert walked == everything
    assert [event["id"] for event in walked] == [str(n + 1) for n in range(len(walked))]
    assert page["next"] == after


def test_an_older_inventory_never_replaces_a_newer(world):
    world.inventory("render", ["a"])
    older = {"as_of": "2027-01-12T08:00:00Z", "rentals": []}
    assert world.api.put("/v1/accounts/render/inventory", json=older).status_code == 409


@pytest.mark.parametrize(("most", "digits", "words"), [(15_000, 8, "15000"), (7000, 47, "350000")])
def test_an_inventory_is_taken_up_to_its_limits_and_refused_past_them(world, most, digits, words):
    ids = [f"{number:0{digits}}" for number in range(most + 1)]
    world.inventory("render", ids[:most])
    body = {"as_of": "2027-01-12T09:00Z", "rentals": ids}
    refusal = world.api.put("/v1/accounts/render/inventory", json=body)
    assert (refusal.status_code, words in refusal.json()["detail"]) == (422, True)
    assert len(world.events("inventory.changed")) == 1


BAD_REQUESTS = [
    ("PUT /v1/jobs/a", {"account": "render", "kind": "batch"}, 422, "cap_usd: a batch needs"),
    ("PUT /v1/jobs/a", BATCH | {"account": "nope"}, 422, "use one of its accounts: agents, render"),
    ("PUT /v1/jobs/a", BATCH | {"kind": "cron"}, 422, "kind: Input should be 'batch' or"),
    ("PUT /v1/jobs/a", BATCH | {"cap_usd": "-1"}, 422, "cap_usd:"),
    ("PUT /v1/jobs/a", BATCH | {"cap_usd": "NaN"}, 422, "cap_usd:"),
    ("PUT /v1/jobs/a", BATCH | {"cap_usd": "1e999999"}, 422, "cap_usd:"),
    ("PUT /v1/jobs/a", BATCH | {"cap_usd": True}, 422, "cap_usd:"),
    ("PUT /v1/jobs/a", BATCH | {"cap_usd": [7, 8, 9]}, 422, "cap_usd: give a number"),
    ("PUT /v1/jobs/a", BATCH | {"max_runtime": 4}, 422, "max_runtime: give a duration with"),
    ("PUT /v1/jobs/a", BATCH | {"cap": 1}, 422, "cap: is not a known field"),
    ("PUT /v1/jobs/a", BATCH | {"rentals": ["../clusters/x"]}, 422, "rentals.0: use 1 to 64"),
    ("PUT /v1/jobs/a b", BATCH, 422, "job_id: use 1 to 100"),
    ("PUT /v1/jobs/a", b"{not json", 422, "body: Invalid JSON"),
    ("PUT /v1/jobs/a", b"[" * 100_000, 422, "body: Invalid JSON"),
    ("PUT /v1/jobs/a", b" " * 600_000, 413, "body: is over"),
    ("PUT /v1/accounts/render/inventory", {"rentals": []}, 422, "as_of: is required"),
    (
        "PUT /v1/accounts/render/inventory",
        {"as_of": "2031-01-01T00:00Z", "rentals": []},
        422,
        "as_of",
    ),
    (
        "PUT /v1/accounts/agents/inventory",
        {"as_of": "2027-01-12T09:00Z", "rentals": [1.7e30]},
        422,
        "rentals",
    ),
    ("PATCH /v1/jobs/nope", {}, 404, "there is no job nope"),
    ("GET /v1/events?after=x", None, 422, "after:"),
    ("GET /v1/status?after=x", None, 422, "after: is not a cursor"),
    ("GET /v1/events?after=1&last=1", None, 422, "last: give it for the first page"),
    ("GET /v1/findings?account=nope", None, 422, "use one of its accounts"),
    ("GET /v1/report?month=January", None, 422, "month: give a UTC month"),
    ("POST /v1/tokens", {"name": "a\nb", "scope": "read"}, 422, "name: give 1 to 200"),
    ("GET /v1/jobs?stat=lost", None, 422, "stat: is not a parameter"),
    ("GET /v2/jobs", None, 404, "no such route"),
    ("DELETE /v1/jobs/a", None, 405, "GET, PUT, PATCH"),
]


def test_bad_input_names_the_field_and_stores_nothing(world):
    for request, body, status, words in BAD_REQUESTS:
        sent = {"content": body} if isinstance(body, bytes) else {"json": body}
        answer = world.api.request(*request.split(" ", 1), **sent)
        assert answer.headers["content-type"] == "application/problem+json"
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text
    assert not world.deployment.operations().keys() & {"PutItem", "TransactWriteItems", "PutObject"}


def test_every_route_wants_a_token_of_its_scope_before_it_looks_at_anything_else(world):
    guard = world.deployment.stack.guard
    held = {scope: tokens.issue(guard, scope, scope).token for scope in ("read", "jobs")}
    too_weak = {"read": [], "jobs": ["read"], "admin": ["read", "jobs"], "pod": ["read", "jobs"]}
    assert {r.path for r in ROUTES if r.scope == "public"} == {"/", "/v1/sign-ins/redeem"}
    for route in (route for route in ROUTES if route.scope != "public"):
        attempts = {"": 401, "Bearer wrong": 401, f"Basic {world.token}": 401}
        attempts |= {f"Bearer {held[scope]}": 403 for scope in too_weak[route.scope]}
        for header, status in attempts.items():
            headers = {"authorization": header}
            answer = world.api.request(route.method, route.path, headers=headers, content="{]")
            assert answer.status_code == status, (route.path, header)


def test_the_last_events_come_with_the_cursor_of_the_end(world):
    for number in range(3):
        world.batch(f"job-{number}")
    everything = world.events()
    end = everything[-1]["id"]
    assert world.call("GET", "/events", last=2) == {"events": everything[-2:], "next": end}
    assert world.call("GET", "/events", last=0) == {"events": [], "next": end}
    assert world.call("GET", "/events", last=500)["events"] == everything


def test_the_last_events_reach_back_over_the_gap_that_a_recovery_leaves(world):
    world.batch("before")
    world.events()
    table = world.deployment.stack.guard.table
    table.commit(skip_numbers(table.get(Cursor, "feed"), "Restored.", datetime.now(UTC)))
    world.batch("after")
    everything = world.events()
    for count in range(1, 6):
        assert world.call("GET", "/events", last=count)["events"] == everything[-count:]


def test_no_list_outgrows_a_page_and_none_misses_a_row(world, monkeypatch):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "500"})
    for name in "abc":
        world.batch(name, tenant="acme")
        world.call("POST", "/tokens", {"name": name, "scope": "read"})
        world.runpod.create_pod(status="EXITED", volume=10)
    world.passes()
    lists = {
        "/status": "rentals",
        "/findings": "findings",
        "/jobs": "jobs",
        "/events": "events",
        "/tokens": "tokens",
        "/tenants/acme": "jobs",
        "/report": "lines",
    }
    whole = {path: world.call("GET", path)[field] for path, field in lists.items()}
    monkeypatch.setattr("leaseguard.runtime.paging.MOST_PAGE_BYTES", 1)
    for path, field in lists.items():
        pages, after = [world.call("GET", path)], None
        while pages[-1]["next"] not in (None, after):
            after = pages[-1]["next"]
            pages.append(world.call("GET", path, after=after))
        assert max(len(page[field]) for page in pages) == 1 < len(whole[path]), path
        assert [row for page in pages for row in page[field]] == whole[path], path
