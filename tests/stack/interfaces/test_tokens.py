"""Issuing, listing and revoking tokens."""

import json

from leaseguard.admin import tokens


def bearing(secret):
    return {"authorization": f"Bearer {secret}"}


def test_a_token_works_from_its_issue_until_it_is_revoked(world):
    world.skip(1)
    answer = world.api.post("/v1/tokens", json={"name": "wall screen", "scope": "read"})
    issued = answer.json()
    assert answer.status_code == 201
    assert world.api.get("/v1/status", headers=bearing(issued["token"])).status_code == 200
    assert [t["name"] for t in world.call("GET", "/tokens")["tokens"]] == ["local", "wall screen"]

    assert world.call("DELETE", f"/tokens/{issued['id']}")["name"] == "wall screen"
    assert world.api.get("/v1/status", headers=bearing(issued["token"])).status_code == 401
    assert world.api.delete(f"/v1/tokens/{issued['id']}").status_code == 404


def test_issuing_and_revoking_are_audited_and_the_secret_is_in_one_answer_only(world):
    (admin,) = world.call("GET", "/tokens")["tokens"]
    issued = world.call("POST", "/tokens", {"name": "ci", "scope": "jobs"})
    mistake = world.api.delete(f"/v1/tokens/{issued['token']}")
    assert (mistake.status_code, "never the secret" in mistake.text) == (422, True)
    listed, revoked = world.call("GET", "/tokens"), world.call("DELETE", f"/tokens/{issued['id']}")

    audit = [e for e in world.events() if e["evidence"].get("token_id") == issued["id"]]
    by = f"token {admin['id']} (local)"
    assert [(e["type"], e["evidence"]["by"]) for e in audit] == [
        ("token.issued", by),
        ("token.revoked", by),
    ]
    assert issued["token"] not in json.dumps([mistake.text, listed, revoked, world.events()])


def test_the_deployer_lists_and_revokes_with_no_token(world):
    guard = world.deployment.stack.guard
    (only,) = tokens.list_all(guard)
    assert tokens.revoke(guard, only.id) == only
    assert (tokens.list_all(guard), world.api.get("/v1/status").status_code) == ([], 401)


def code_of(link):
    return {"code": link["url"].partition("#")[2]}


def as_holder(world, token, method, path, body=None):
    headers = {"authorization": f"Bearer {token}"} if token else {"authorization": ""}
    return world.api.request(method, f"/v1{path}", json=body, headers=headers)


def test_a_link_works_once_within_five_minutes(world):
    used, late = (code_of(world.call("POST", "/sign-ins")) for _ in range(2))
    assert as_holder(world, used["code"], "GET", "/status").status_code == 401
    world.skip(299)
    answers = [as_holder(world, None, "POST", "/sign-ins/redeem", used) for _ in range(2)]
    world.skip(1)
    answers.append(as_holder(world, None, "POST", "/sign-ins/redeem", late))
    assert [each.status_code for each in answers] == [201, 404, 404]
    assert used["code"] not in json.dumps([world.events(), str(world.deployment.calls)])


def test_a_device_gets_no_more_than_its_maker_has_and_goes_with_it(world):
    maker = world.call("POST", "/tokens", {"name": "laptop", "scope": "jobs"})
    assert as_holder(world, maker["token"], "POST", "/sign-ins", {"scope": "admin"}).is_error
    used, unused = (as_holder(world, maker["token"], "POST", "/sign-ins").json() for _ in range(2))
    device = world.call("POST", "/sign-ins/redeem", code_of(used))
    assert (device["scope"], device["expires_at"]) == ("jobs", "2027-02-11T09:00:00Z")

    world.call("DELETE", f"/tokens/{maker['id']}")
    assert as_holder(world, device["token"], "GET", "/status").status_code == 401
    assert as_holder(world, None, "POST", "/sign-ins/redeem", code_of(unused)).status_code == 404


def test_a_device_cannot_outlive_its_token_by_making_another(world):
    device = world.call("POST", "/sign-ins/redeem", code_of(world.call("POST", "/sign-ins")))
    for path, body in [("/sign-ins", {}), ("/tokens", {"name": "x", "scope": "admin"})]:
        assert as_holder(world, device["token"], "POST", path, body).status_code == 403


def test_a_tenants_raise_never_lowers_its_cap_or_changes_its_other_terms(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100", "require_quote": True})
    for usd in ("300", "200"):
        tenant = world.call("POST", "/tenants/acme/raise", {"monthly_cap_usd": usd})
        assert (tenant["monthly_cap_usd"], tenant["require_quote"]) == ("300.00", True)
