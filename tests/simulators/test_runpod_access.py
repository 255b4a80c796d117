"""The simulator's lists, keys and quotas."""

from datetime import UTC, datetime

import pytest

from leaseguard_local.simulators.runpod import READ_KEY, WRITE_KEY

START = datetime(2027, 1, 13, 12, tzinfo=UTC)


def using(key):
    return {"authorization": f"Bearer {key}"}


def walk(api, **params):
    while True:
        page = api.get("/pods", params=params).json()
        yield [pod["id"] for pod in page["pods"]]
        if not page["pagination"]["hasNextPage"]:
            return
        params["cursor"] = page["pagination"]["nextCursor"]


def test_pages_run_newest_first_and_may_be_shorter_than_asked(runpod, api):
    for name, age in {"b": 200, "c": 300, "a": 100}.items():
        runpod.create_pod(name, age_seconds=age)
    assert list(walk(api, limit=2)) == [["a", "b"], ["c"]]
    runpod.max_page = 1
    assert list(walk(api)) == [["a"], ["b"], ["c"]]


def test_a_cursor_outlives_the_pod_it_points_at(runpod, api):
    old, new = runpod.create_pod(), runpod.create_pod()
    pages = walk(api, limit=1)
    assert next(pages) == [new]
    runpod.terminate_pod(new)
    assert list(pages) == [[old]]


def test_a_cursor_is_good_only_for_the_request_that_issued_it(runpod, api):
    runpod.create_pod()
    runpod.create_pod()
    cursor = api.get("/pods?limit=1").json()["pagination"]["nextCursor"]
    same = {"limit": 1, "cursor": cursor}
    assert api.get("/pods", params=same).status_code == 200
    assert api.get("/clusters", params=same).status_code == 422
    for change in {"limit": 2}, {"includeClusterPods": True}, {"cursor": "x"}, {"cursor": ""}:
        assert api.get("/pods", params=same | change).status_code == 422


def test_limits(runpod, api):
    runpod.too_large_above = 100
    expected = {0: 422, 100: 200, 101: 413, 1001: 422}
    assert {n: api.get(f"/pods?limit={n}").status_code for n in expected} == expected
    assert api.get("/pods").status_code == 413


def test_a_list_has_no_runtime_and_no_cluster_members_unless_asked(runpod, api):
    runpod.create_pod(age_seconds=100)
    runpod.create_cluster(2, cost=1)
    (pod,) = api.get("/pods?misspeltClusterPods=true").json()["pods"]
    assert pod["runtime"] is None
    assert len(api.get("/pods?includeClusterPods=true").json()["pods"]) == 3


def test_a_partial_list_leaves_out_a_pod_that_is_there(runpod, api):
    pod = runpod.create_pod()
    runpod.hidden_from_list.add(pod)
    assert list(walk(api)) == [[]]
    assert api.get(f"/pods/{pod}").status_code == 200


def test_a_frozen_list_shows_the_past(runpod, api):
    old = runpod.create_pod()
    runpod.freeze_list()
    runpod.terminate_pod(old)
    new = runpod.create_pod()
    assert [(p["id"], p["status"]) for p in api.get("/pods").json()["pods"]] == [(old, "RUNNING")]
    runpod.thaw_list()
    assert list(walk(api)) == [[new]]


def test_ten_thousand_pods_are_listed_once_each_after_a_year(runpod, api, clock):
    runpod.postpaid = True
    pods = [runpod.create_pod(cost=1) for _ in range(10_000)]
    clock.shift(365 * 86400)
    assert [pod for page in walk(api) for pod in page] == pods[::-1]
    assert runpod.balance == 1000 - 10_000 * 365 * 24


def test_a_missing_scope_is_named(runpod, api):
    pod = runpod.create_pod()
    runpod.add_key("narrow", ["pods:read"])
    assert api.get(f"/pods/{pod}", headers=using("narrow")).status_code == 200
    for refusal, scope in [
        (api.delete(f"/pods/{pod}", headers=using(READ_KEY)), "pods:write"),
        (api.get("/billing/balance", headers=using("narrow")), "billing:read"),
    ]:
        assert refusal.status_code == 403
        assert scope in refusal.json()["detail"]
    assert runpod.is_billing(pod)


def test_an_unknown_or_expired_key_is_401(runpod, api):
    runpod.expire_key(READ_KEY)
    for headers in using(READ_KEY), using("unknown"), {"authorization": WRITE_KEY}:
        assert api.get("/pods", headers=headers).status_code == 401


def test_to_another_account_everything_looks_gone(runpod, api):
    pod = runpod.create_pod(age_seconds=86400)
    runpod.add_foreign_key("other")
    api.headers.update(using("other"))
    assert list(walk(api)) == [[]]
    assert api.delete(f"/pods/{pod}").json()["detail"] == "pod not found"
    assert api.get("/billing/pods", params={"podId": pod}).json()["records"] == []
    assert runpod.is_billing(pod)


def test_a_pods_key_can_read_and_end_that_pod_only(runpod, api):
    own, other = runpod.create_pod(), runpod.create_pod()
    key = runpod.pod_key(own)
    api.headers.update(using(key))
    refusals = [
        api.get("/pods"),
        api.get("/billing/balance"),
        api.delete(f"/pods/{other}"),
        api.post(f"/pods/{other}/action", json={"action": "stop"}),
        api.post(f"/pods/{own}/action", json={"action": "restart"}),
        api.patch(f"/pods/{own}", json={"locked": False}),
    ]
    assert {refusal.status_code for refusal in refusals} == {403}
    assert api.get(f"/pods/{own}").status_code == 200
    assert api.post(f"/pods/{own}/action", json={"action": "stop"}).status_code == 200
    assert api.delete(f"/pods/{own}").status_code == 204
    assert api.get(f"/pods/{own}").status_code == 401
    assert runpod.ended_by(own) == key


@pytest.mark.parametrize("agent", ["", "Python-urllib/3.11"])
def test_cloudflare_turns_away_a_nameless_client(api, agent):
    answer = api.get("/pods", headers={"user-agent": agent})
    assert (answer.status_code, answer.text) == (403, "error code: 1010")


def test_a_wrong_path_is_told_from_a_missing_pod_only_by_its_detail(api):
    wrong, missing = api.get("/pod/absent").json(), api.get("/pods/absent").json()
    assert wrong["status"] == missing["status"] == 404
    assert wrong["detail"] != missing["detail"]


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_body_is_refused_where_none_belongs(runpod, api, method):
    pod = runpod.create_pod()
    assert api.request(method, f"/pods/{pod}", json={}).status_code == 422
    assert runpod.is_billing(pod)


def test_quotas_are_shared_by_keys_and_aligned_to_the_clock(runpod, api, clock):
    runpod.quotas = (2, 3, 100)
    clock.shift(45)
    headers = api.get("/pods", headers=using(READ_KEY)).headers
    assert (
        headers["ratelimit-policy"] == '"minute";q=2;w=60, "hour";q=3;w=3600, "day";q=100;w=86400'
    )
    assert headers["ratelimit"] == '"minute";r=1;t=15, "hour";r=2;t=3555, "day";r=99;t=43155'
    assert api.get("/clusters").status_code == 200
    refusal = api.get("/pods")
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "15")
    clock.shift(15)
    assert api.get("/pods").status_code == 200
    assert api.get("/pods").headers["retry-after"] == "3540"
    runpod.quotas = None
    exempt = api.get("/pods")
    assert exempt.status_code == 200
    assert "ratelimit" not in exempt.headers
