"""The simulator's answers, checked against RunPod's API description and live recordings."""

from datetime import UTC, datetime

import pytest
from jsonschema import Draft202012Validator, ValidationError

from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.runpod.api.router import ROUTES
from tests.upstream import upstream

GPU_POD = {"name": "n", "image": "i", "gpu": {"id": "NVIDIA RTX A2000"}, "ports": ["22/tcp"]}
CPU_POD = {"name": "n", "image": "i", "cpu": {"id": "cpu3c", "vcpuCount": 2}}
CALLS = [
    ("GET", "/pods?includeClusterPods=true", None, 200),
    ("GET", "/pods?limit=1", None, 200),
    ("POST", "/pods", GPU_POD, 201),
    ("POST", "/pods", CPU_POD, 201),
    ("POST", "/pods", GPU_POD | {"queue": {"expiresAt": "2027-02-01T00:00:00Z"}}, 202),
    ("POST", "/pods", {}, 422),
    ("GET", "/pods/{id}", None, 200),
    ("PATCH", "/pods/{id}", {"locked": True}, 200),
    ("DELETE", "/pods/{id}", None, 204),
    ("POST", "/pods/{id}/action", {"action": "stop"}, 200),
    ("POST", "/pods/{id}/action", {"action": "start"}, 409),
    ("POST", "/pods/{id}/action", {"action": "terminate"}, 204),
    *(
        call
        for things in ("/clusters", "/network-volumes", "/queued-pods")
        for call in [
            ("GET", things, None, 200),
            ("GET", things + "/{id}", None, 200),
            ("DELETE", things + "/{id}", None, 204),
        ]
    ),
    ("GET", "/clusters/{id}/pods", None, 200),
    ("GET", "/billing", None, 200),
    ("GET", "/billing/pods", None, 200),
    ("GET", "/billing/balance", None, 200),
    ("GET", "/account/limits", None, 200),
    ("GET", "/catalog/gpus?include=AVAILABILITY&product=POD", None, 200),
]

START = datetime(2027, 1, 13, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def description():
    document = upstream("runpod/openapi-v2.json")
    # The recordings show two fields that the description of a GPU lacks.
    gpu = document["components"]["schemas"]["GpuConfig"]["properties"]
    gpu |= {"vcpuCount": {"type": "integer"}, "memory": {"type": "integer"}}
    # Unlike RunPod, the simulator can make pods with no disk, so that tests have round costs.
    document["components"]["schemas"]["BaseContainerConfig"]["properties"]["disk"]["minimum"] = 0
    # The description points to this route for a cluster's pods, but leaves it out.
    document["paths"]["/v2/clusters/{id}/pods"] = document["paths"]["/v2/pods"]
    return document


def resolved(node, document):
    if "$ref" not in node:
        return node
    _, section, kind, name = node["$ref"].split("/")
    return resolved(document[section][kind][name], document)


def closed(node, document, *, whole=True):
    """Makes a schema refuse unknown fields. The parts of an allOf are treated together."""
    schema = dict(resolved(node, document))
    if "properties" in schema:
        schema["properties"] = {k: closed(v, document) for k, v in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = closed(schema["items"], document)
    for keyword in {"allOf", "anyOf"} & schema.keys():
        schema[keyword] = [closed(s, document, whole=keyword == "anyOf") for s in schema[keyword]]
    if whole and {"properties", "allOf"} & schema.keys():
        schema["unevaluatedProperties"] = False
    return schema


def validate(body, schema, document):
    Draft202012Validator(closed(schema, document)).validate(body)


def shape(value):
    if isinstance(value, dict):
        return {name: shape(member) for name, member in value.items()}
    if isinstance(value, list):
        return [shape(member) for member in value[:1]]
    return "number" if type(value) in (int, float) else type(value).__name__


@pytest.mark.parametrize(("method", "target", "body", "status"), CALLS)
def test_an_answer_fits_the_description(description, runpod, api, method, target, body, status):
    volume = runpod.create_volume(10)
    ids = {
        "pods": runpod.create_pod(age_seconds=9000, disk=10, network_volume=volume),
        "clusters": runpod.create_cluster(2, cost=1, age_seconds=9000)[0],
        "network-volumes": volume,
        "queued-pods": runpod.queue_pod(),
    }
    runpod.create_pod(status="PROVISIONING", volume=10)
    path = target.partition("?")[0]
    answer = api.request(method, target.format(id=ids.get(path.split("/")[1])), json=body)
    assert answer.status_code == status
    responses = description["paths"]["/v2" + path][method.lower()]["responses"]
    content = resolved(responses[str(status)], description).get("content")
    if content:
        validate(answer.json(), content[answer.headers["content-type"]]["schema"], description)
    else:
        assert answer.content == b""


def test_every_route_is_checked_against_the_description():
    called = {(method, target.partition("?")[0]) for method, target, _, _ in CALLS}
    undescribed = {("GET", "/audit-logs"), ("GET", "/account")}  # The copy leaves these out.
    assert called | undescribed == {
        (method, path) for path, _, handlers in ROUTES for method in handlers
    }


@pytest.mark.parametrize("misspelt", [{"tag": []}, {"runtime": {"upTime": 1}}])
def test_validation_catches_a_misspelt_optional_field(description, misspelt):
    pod = upstream("runpod/live/get-pod-running.json")["body"]
    schema = description["components"]["schemas"]["Pod"]
    validate(pod, schema, description)
    with pytest.raises(ValidationError):
        validate(pod | misspelt, schema, description)


def test_the_recorded_session_replays_with_the_same_shapes(runpod, api, clock):
    def replay(name, pod=""):
        recording = upstream(f"runpod/live/{name}.json")
        request = recording["request"]
        target = request["url"].partition("/v2")[2].replace("examplepod0001", pod)
        answer = api.request(request["method"], target, json=request.get("json"))
        assert answer.status_code == recording["status_code"]
        assert answer.headers["content-type"] == recording["content_type"]
        assert shape(answer.json()) == shape(recording["body"])
        return answer.json()

    pod = replay("create-pod")["id"]
    clock.shift(32)
    replay("get-pod-running", pod)
    replay("list-pods")
    runpod.stop_pod(pod)
    replay("get-pod-stopped", pod)
    runpod.terminate_pod(pod)
    replay("get-pod-terminated-404", pod)
    replay("billing-not-yet-posted")
    replay("error-422")
    clock.shift(7 * 3600)
    replay("billing-pod-hourly", pod)
    runpod.expire_key(WRITE_KEY)
    replay("error-401")
