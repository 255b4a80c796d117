"""The workflow files on moto's interpreter, which is stricter than MiniStack's and is not ours.

moto runs the state machines. Their tasks are the real functions, on the local stack.
"""

import json
import shutil
from unittest import mock

import pytest

from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.ministack import REGION
from leaseguard_local.simulators.server import Response, Simulator
from tests.agent.helpers import until
from tests.e2e.live import SECONDS_TO_CAP, live_stack
from tests.e2e.test_agent import LAUNCH

LAMBDAS = "moto.stepfunctions.parser.asl.component.state.exec.state_task.lambda_eval_utils"


class StepFunctions(Simulator):
    """The two calls that the functions make, answered by moto."""

    def load(self, stack):
        # This import is slow.
        from moto.stepfunctions.parser.models import StepFunctionsParserBackend

        arns = [arn for arn in stack.resources.values() if ":stateMachine:" in arn]
        self.moto = StepFunctionsParserBackend(REGION, arns[0].split(":")[4])
        for arn in arns:
            made = aws.client("stepfunctions").describe_state_machine(stateMachineArn=arn)
            self.moto.create_state_machine(made["name"], made["definition"], made["roleArn"])

    def answer(self, request):
        from moto.core.exceptions import ServiceException

        asked = json.loads(request.body)
        try:
            if "stateMachineArn" not in asked:
                return Response(
                    200, {"status": self.moto.describe_execution(asked["executionArn"]).status}
                )
            started = self.moto.start_execution(
                asked["stateMachineArn"], asked["name"], asked["input"]
            )
        except ServiceException as error:
            return Response(400, {"__type": error.code, "message": error.message})
        return Response(200, {"executionArn": started.execution_arn, "startDate": 0})

    def executions(self, workflow):
        (machine,) = [each for each in self.moto.state_machines if each.name.endswith(workflow)]
        return machine.executions

    def states_passed(self, workflow):
        until(lambda: all(each.status != "RUNNING" for each in self.executions(workflow)))
        assert {each.status for each in self.executions(workflow)} == {"SUCCEEDED"}
        events = [
            e for each in self.executions(workflow) for e in each.to_history_output()["events"]
        ]
        return {
            e["stateEnteredEventDetails"]["name"] for e in events if "stateEnteredEventDetails" in e
        }


@pytest.fixture(scope="module")
def on_moto():
    template = packaging.load_template()
    with StepFunctions() as engine:
        template["Globals"]["Function"]["Environment"]["Variables"]["AWS_ENDPOINT_URL_SFN"] = (
            engine.url
        )
        with (
            live_stack(template=template) as live,
            mock.patch(f"{LAMBDAS}.boto_client_for", return_value=aws.client("lambda")),
        ):
            engine.load(live.stack)
            yield live, engine
            for machine in engine.moto.state_machines:  # A round of looks may still be waiting.
                for running in (each for each in machine.executions if each.status == "RUNNING"):
                    engine.moto.stop_execution(running.execution_arn)


def test_a_stop_at_a_cap(on_moto):
    live, engine = on_moto
    pod = live.runaway(live.register("capped"), SECONDS_TO_CAP - 25)
    live.reconcile()
    live.stack.invoke("TickBudgets")
    live.job_when("capped", "budget_exceeded")
    assert not live.runpod.is_billing(pod)
    assert engine.states_passed("pause") >= {"WaitUntilDue", "Claim", "Close", "Confirm", "Done"}


def test_a_pause_and_a_resume(on_moto, tmp_path):
    (live, engine), disk = on_moto, tmp_path / "disk"
    (data := disk / "data").mkdir(parents=True)
    (data / "state").write_text("hours of work")
    env = live.register("saved", snapshot={"paths": [str(data)]}, launch=LAUNCH)
    first = live.runpod.create_pod(env=env)
    with container(on_runpod(live.runpod, first), disk):
        live.reconcile()
        live.call("POST", "/jobs/saved/pause")
        live.job_when("saved", "paused")
    shutil.rmtree(disk)

    live.call("POST", "/jobs/saved/resume")
    (second,) = until(live.runpod.pod_ids)
    with container(on_runpod(live.runpod, second), disk):
        live.job_when("saved", "running")
    assert (data / "state").read_text() == "hours of work"
    assert engine.states_passed("pause") >= {"Snapshot", "WaitForSnapshot", "Verify", "Close"}
    assert engine.states_passed("resume") >= {"Launch", "WaitToConfirm", "Confirm", "Done"}
