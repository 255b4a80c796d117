"""What MiniStack ignores or does not check, read from the template and the workflow files."""

import json
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from leaseguard.alerts.notify import BUSY_FOR
from leaseguard.jobs.rules.resumes import TIME_TO_APPEAR
from leaseguard.model import capacity
from leaseguard.workflows import pause, resume
from leaseguard_local.packaging import load_template

ROOT = Path(__file__).parents[2]
TEMPLATE = load_template()
RESOURCES = TEMPLATE["Resources"]


def of_type(type_):
    return {
        name: each.get("Properties", {})
        for name, each in RESOURCES.items()
        if each["Type"] == type_
    }


def statements(function):
    for policy in RESOURCES[function]["Properties"]["Policies"]:
        policy = policy["Fn::If"][1] if "Fn::If" in policy else policy
        document = (
            RESOURCES[policy["Ref"]]["Properties"]["PolicyDocument"] if "Ref" in policy else policy
        )
        yield from document["Statement"]


def who_may(words):
    functions = of_type("AWS::Serverless::Function")
    return {name for name in functions if words in json.dumps(list(statements(name)))}


def test_few_roles_have_each_sensitive_permission():
    assert who_may("kms:Sign") == {"Pause", "PollEscrow", "TryKeys"}
    assert who_may("s3:DeleteObject") == {"SweepBucket"}
    assert not who_may("dynamodb:") & {"WatchSpend", "PostChats"}
    assert not who_may('"*"')


def who_may_on(action, key):
    """Returns the functions that may do this to an object of the bucket."""

    def covers(statement):
        actions, resources = (
            each if isinstance(each, list) else [each]
            for each in (statement["Action"], statement["Resource"])
        )
        return any(fnmatchcase(action, each) for each in actions) and any(
            fnmatchcase("${BucketArn.Value}/" + key, each.get("Fn::Sub", "")) for each in resources
        )

    functions = of_type("AWS::Serverless::Function")
    return {name for name in functions if any(map(covers, statements(name)))}


def test_launches_and_snapshots_are_open_to_few():
    assert who_may_on("s3:GetObject", "launches/job/1") == {"Resume"}
    for action in ("s3:GetObject", "s3:PutObject"):
        assert who_may_on(action, "snapshots/job/1") == {"Pause", "Api"}
    assert who_may_on("s3:DeleteObject", "snapshots/job/1") == {"SweepBucket"}


@pytest.mark.parametrize("name", ["Pause", "Resume"])
def test_a_workflow_may_invoke_its_own_steps_and_nothing_else(name):
    (statement,) = statements(f"{name}Workflow")
    own = RESOURCES[f"{name}Workflow"]["Properties"]["DefinitionSubstitutions"]["Steps"]
    assert (statement["Action"], statement["Resource"]) == ("lambda:InvokeFunction", own)


def test_state_outlives_the_stack():
    for name in ("Table", "Bucket", "SigningKey", "Gateway"):
        assert RESOURCES[name]["DeletionPolicy"].startswith("Retain")
        assert RESOURCES[name]["UpdateReplacePolicy"] == "Retain"
    assert RESOURCES["Table"]["Properties"]["PointInTimeRecoverySpecification"][
        "PointInTimeRecoveryEnabled"
    ]


def test_the_bucket_is_encrypted_and_private():
    bucket = RESOURCES["Bucket"]["Properties"]
    (rule,) = bucket["BucketEncryption"]["ServerSideEncryptionConfiguration"]
    assert rule["ServerSideEncryptionByDefault"]["SSEAlgorithm"] == "AES256"
    blocks = ("BlockPublicAcls", "BlockPublicPolicy", "IgnorePublicAcls", "RestrictPublicBuckets")
    assert bucket["PublicAccessBlockConfiguration"] == dict.fromkeys(blocks, True)


def test_the_api_is_throttled():
    (stage,) = of_type("AWS::ApiGatewayV2::Stage").values()
    assert stage["DefaultRouteSettings"] == {"ThrottlingRateLimit": 50, "ThrottlingBurstLimit": 100}


def test_every_function_logs_to_a_group_that_expires():
    for function in of_type("AWS::Serverless::Function").values():
        group = (TEMPLATE["Globals"]["Function"] | function)["LoggingConfig"]["LogGroup"]["Ref"]
        assert RESOURCES[group]["Properties"]["RetentionInDays"] == 30


def test_every_scheduled_function_and_workflow_has_an_alarm_with_no_lambda_in_between():
    alarms = of_type("AWS::CloudWatch::Alarm").values()
    metrics = [
        each.get("MetricStat", {}).get("Metric", each)
        for alarm in alarms
        for each in alarm.get("Metrics", [alarm])
        if "Expression" not in each
    ]
    watched = {(json.dumps(m["Dimensions"][0]["Value"]), m["MetricName"]) for m in metrics}
    for name, function in of_type("AWS::Serverless::Function").items():
        if "Events" in function:
            assert (json.dumps({"Ref": name}), "Errors") in watched
    for name in of_type("AWS::Serverless::StateMachine").keys() - {"LookWorkflow"}:
        assert (json.dumps({"Ref": name}), "ExecutionsFailed") in watched
    # That function is the look workflow's only task.
    assert ('{"Ref": "ReconcileLeases"}', "Errors") in watched
    assert all(alarm["AlarmActions"] == [{"Ref": "Alarms"}] for alarm in alarms)
    subscriptions = of_type("AWS::SNS::Subscription").values()
    assert [s["Protocol"] for s in subscriptions if s["TopicArn"] == {"Ref": "Alarms"}] == ["email"]


def test_two_stacks_can_share_an_account():
    functions = of_type("AWS::Serverless::Function").values()
    assert all(
        f["Events"]["Schedule"]["Properties"]["OmitName"] for f in functions if "Events" in f
    )


@pytest.mark.parametrize(
    ("parameter", "most"),
    [("PassMemory", capacity.MOST_IN_AN_ACCOUNT), ("FunctionMemory", capacity.MOST_IN_A_VIEW)],
)
def test_the_memory_parameters_give_the_limits_that_the_guard_keeps(parameter, most):
    said = re.findall(r"(\d+) holds ([\d,]*\d)", TEMPLATE["Parameters"][parameter]["Description"])
    assert len(said) == 2
    assert [f"{min(capacity.rentals_in(int(mb)), most):,}" for mb, _ in said] == [
        n for _, n in said
    ]


def test_the_dashboard_is_json():
    assert json.loads(RESOURCES["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"])["widgets"]


def test_waits_in_the_code_outlast_the_functions_that_they_wait_for():
    assert BUSY_FOR.total_seconds() > RESOURCES["Notify"]["Properties"]["Timeout"]
    assert TIME_TO_APPEAR.total_seconds() > TEMPLATE["Globals"]["Function"]["Timeout"]


def test_the_layer_has_the_versions_that_the_tests_run_with():
    def pins(path):
        return set(re.findall(r"^[\w.-]+==\S+", (ROOT / path).read_text(), re.MULTILINE))

    layer = pins("layers/core/requirements.txt")
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["layer"]
    assert layer <= pins("requirements-dev.txt")
    assert set(wanted) <= {pin.partition("==")[0] for pin in layer}


def states(name):
    return json.loads((ROOT / "functions" / name / f"{name}.asl.json").read_text())["States"]


def edges(state):
    """Lists pairs of the previous step's result and the next state."""
    yield from ((rule["StringEquals"], rule["Next"]) for rule in state.get("Choices", []))
    yield from ((None, each["Next"]) for each in [state, *state.get("Catch", [])] if "Next" in each)
    if "Default" in state:
        yield None, state["Default"]


def reachable(graph, start, without=()):
    seen, queue = set(), [start]
    while queue:
        if (name := queue.pop()) not in seen:
            seen.add(name)
            queue += [target for answer, target in edges(graph[name]) if answer not in without]
    return seen


def steps(graph, names):
    return {graph[name].get("Parameters", {}).get("Payload", {}).get("step") for name in names} - {
        None
    }


def test_no_path_reaches_the_close_without_a_verified_snapshot_a_hard_limit_or_a_discard():
    graph, warrants = states("pause"), ("verified", "hard_limit", "discard")
    assert "close" in steps(graph, reachable(graph, "Recheck"))
    assert not {"claim", "close"} & steps(graph, reachable(graph, "Recheck", without=warrants))
    assert [name for name, state in graph.items() if "Close" in dict(edges(state)).values()] == [
        "AfterClaim"
    ]


@pytest.mark.parametrize(("name", "module"), [("pause", pause), ("resume", resume)])
def test_a_workflow_and_its_function_have_the_same_steps(name, module):
    graph = states(name)
    assert steps(graph, graph) == module.STEPS.keys()
