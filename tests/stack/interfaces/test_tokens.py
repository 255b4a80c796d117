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
