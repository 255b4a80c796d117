"""docs/openapi.json against the code, and the real handler against docs/openapi.json."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from leaseguard.api.openapi import document
from leaseguard.api.routes import ROUTES
from tests.harness.gateway import Gateway
from tests.harness.pods import Backend

DOCS = Path(__file__).parents[3] / "docs"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
# Revoking runs separately, so that the fuzzer cannot learn and revoke its own token's id.
RUNS = {
    "owner": {"--exclude-tag": "agents", "--exclude-operation-id": "revoke_token"},
    "revoking": {"--include-operation-id": "revoke_token"},
    "pod": {"--include-tag": "agents"},
}
# Other methods would be answered by the test's HTTP server instead of the handler.
SETTINGS = '[phases.coverage]\nunexpected-methods = ["GET", "PUT", "POST", "PATCH", "DELETE"]'


@pytest.fixture
def committed():
    return json.loads((DOCS / "openapi.json").read_text())


def test_the_committed_file_is_current(committed):
    assert committed == document(), "run: python -m leaseguard.api.openapi > docs/openapi.json"


def test_the_page_of_routes_lists_each_with_its_scope():
    page = (DOCS / "reference/api.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+) (\S+)` \| (\w+) \|", page, re.M)
    assert sorted(rows) == sorted((route.method, route.path, route.scope) for route in ROUTES)


def test_real_calls_to_the_owner_have_the_documented_shape(world, committed):
    receivers = {
        "event": world.endpoint(("alerts", "webhook"), Backend()),
        "hook": world.endpoint(("hooks", "backup"), Backend()),
    }
    world.batch(snapshot={"hook": "backup"}, rentals=[world.runpod.create_pod()])
    world.passes()
    world.call("POST", "/jobs/render-1/snapshot")
    world.run(10)
    for name, receiver in receivers.items():
        operation = committed["webhooks"][name]["post"]
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        validator = jsonschema.Draft202012Validator(
            schema | {"components": committed["components"]}
        )
        assert receiver.requests
        for request in receiver.requests:
            validator.validate(json.loads(request.body))
            assert {header["name"] for header in operation["parameters"]} <= request.headers.keys()


def with_real_names(node, names):
    """Adds existing names to the document's choices, so that calls get past a 404."""
    if isinstance(node, list):
        return [with_real_names(each, names) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: with_real_names(value, names) for key, value in node.items()}
    if node.get("in") and node["name"] in names:
        node["schema"] = {"anyOf": [{"enum": names[node["name"]]}, node["schema"]]}
    for name in names.keys() & node.get("properties", {}).keys() if "title" in node else ():
        node["properties"][name] = {"anyOf": [{"enum": names[name]}, node["properties"][name]]}
    return node


@pytest.mark.slow
@pytest.mark.parametrize("run_name", RUNS)
def test_generated_calls_get_documented_answers(world, committed, tmp_path, run_name):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "1000"})
    job = world.batch(tenant="acme", snapshot={"paths": ["/state"]})
    pod, disk = world.pod(), world.runpod.create_pod(status="EXITED", volume=10)
    dseq = world.akash.deploy()
    world.service(rentals=[dseq])
    world.passes()
    jobs, rentals = ["render-1", "agent-1"], [pod, disk, dseq]
    names = {
        "account": ["render", "agents"],
        "job_id": jobs,
        "name": jobs + rentals,
        "rental": rentals,
        "rental_id": rentals,
        "tenant_id": ["acme"],
        "finding_id": [finding["id"] for finding in world.findings()],
        "token_id": [world.call("POST", "/tokens", {"name": "spare", "scope": "read"})["id"]],
    }
    (tmp_path / "openapi.json").write_text(json.dumps(with_real_names(committed, names)))
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    token = job["pod_env"]["LEASEGUARD_POD_TOKEN"] if run_name == "pod" else world.token
    options = {
        "--header": f"Authorization: Bearer {token}",
        **RUNS[run_name],
        "--checks": ",".join(CHECKS),
        "--phases": "coverage,fuzzing",
        "--max-examples": "15",
        "--seed": "6",
        "--generation-database": "none",
        "--suppress-health-check": "all",
    }
    with Gateway(world) as gateway:
        command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json"]
        command += [word for pair in (options | {"--url": gateway.api}).items() for word in pair]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    world.run(0)  # This raises any exception that the handler raised.
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(gateway.requests) > 10
    assert world.api.get("/v1/hold").is_success, "the run revoked its own token"
