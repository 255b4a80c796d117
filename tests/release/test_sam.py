"""What users deploy: built and deployed by SAM's own CLI, and started by Lambda's own runtime."""

import json
import os
import queue
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from leaseguard.admin import tokens
from leaseguard.admin.push_config import push_config
from leaseguard.calls import owner_calls
from leaseguard.model.job_requests import Registration
from leaseguard.runtime.config_file import build_config
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.server import Response, Simulator
from leaseguard_local.stack import drop_metric_math, local_aws

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"
SAM = re.search(r"aws-sam-cli==\S+", (ROOT / "Makefile").read_text())[0]
EVENTS = sorted((ROOT / "events").glob("*.json"))


def sam(home, *arguments):
    environment = os.environ | {
        # The layer must run on this machine.
        "LAYER_PLATFORM": f"{os.uname().machine}-manylinux_2_34",
        "SAM_CLI_TELEMETRY": "0",
        "SAM_CLI_POLL_DELAY": "0.5",
        "__SAM_CLI_APP_DIR": str(home),
    }
    command = [UV, "tool", "run", "--quiet", "--from", SAM, "sam", *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    home = tmp_path_factory.mktemp("sam")
    # This keeps SAM from checking for updates.
    (home / "metadata.json").write_text('{"lastVersionCheck": 9999999999}')
    sam(home, "build", "--build-dir", str(home / "build"))
    return home / "build"


def test_it_builds_with_python_3_11_alone_and_fetches_no_other(build, tmp_path):
    find = [UV, "python", "find", "--no-project", "--system", "3.11"]
    python = Path(subprocess.check_output(find, text=True).strip())
    (programs := tmp_path / "bin").mkdir()
    (programs / "python3").symlink_to(python)
    for name in ("make", "sh", "cp", "find"):
        (programs / name).symlink_to(shutil.which(name))
    pythons = tmp_path / "pythons"

    where = ["python", "-c", "import sys; print(sys.executable)"]
    sams_python = subprocess.check_output(
        [UV, "tool", "run", "-q", "--python", python, "--from", SAM, *where], text=True
    )
    environment = os.environ | {
        "PATH": str(programs),
        "UV_PYTHON_INSTALL_DIR": str(pythons),
        "SAM_CLI_TELEMETRY": "0",
        "__SAM_CLI_APP_DIR": str(build.parent),
    }
    command = [sams_python.strip(), "-m", "samcli", "build", "--build-dir", tmp_path / "build"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    layer = tmp_path / "build/Core/python"
    assert list(layer.glob("pydantic_core/*.cpython-313-aarch64-linux-gnu.so"))
    assert (list(layer.rglob("*.pyc")), list(pythons.glob("cpython*"))) == ([], [])
    assert list(build.glob("Core/python/leaseguard/__pycache__/*.cpython-313.pyc"))


@pytest.fixture(scope="module")
def functions(build):
    """Returns each deployed function's configuration, with the default parameters."""
    template = packaging.load_template(build)
    drop_metric_math(template)
    (build / "template.yaml").write_text(json.dumps(template))
    with local_aws():
        sam(
            build.parent,
            *("deploy", "--template-file", str(build / "template.yaml")),
            *("--stack-name", "leaseguard", "--resolve-s3", "--capabilities", "CAPABILITY_IAM"),
            *("--parameter-overrides", "AlertEmail=alerts@example.com", "Schedules=DISABLED"),
        )
        resources = aws.client("cloudformation").describe_stack_resources(StackName="leaseguard")
        assert "AWS::KMS::Key" not in {each["ResourceType"] for each in resources["StackResources"]}
        found = {
            each["LogicalResourceId"]: aws.client("lambda").get_function_configuration(
                FunctionName=each["PhysicalResourceId"]
            )
            for each in resources["StackResources"]
            if each["ResourceType"] == "AWS::Lambda::Function"
        }
        with simulated() as providers, mock.patch.dict(os.environ, providers.secrets()):
            variables = found["Api"]["Environment"]["Variables"]
            settings = {"accounts": {"render": providers.settings()["accounts"]["render"]}}
            push_config(Guard(variables), build_config(settings))
            asked = Registration(account="render", kind="batch", cap_usd="50")
            owner_calls.register(Guard(variables), "render-1", asked)
            yield found


class RuntimeApi(Simulator):
    """A fake Lambda runtime API that serves one event and records the response."""

    def __init__(self, event):
        super().__init__()
        self.events, self.results = [event], queue.Queue()

    def answer(self, request):
        if request.method == "POST":
            self.results.put((request.path.rpartition("/")[2], request.body.decode()))
            return Response(202)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": "1",
            "Lambda-Runtime-Deadline-Ms": "9999999999999",
            "Lambda-Runtime-Invoked-Function-Arn": "arn",
        }
        return Response(200, self.events.pop(), headers) if self.events else Response(500)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Provides Python 3.13 with only the runtime client, so all else must come from the layer."""
    venv = tmp_path_factory.mktemp("runtime")
    subprocess.run([UV, "venv", "--quiet", "--python", "3.13", venv], check=True, cwd=ROOT)
    subprocess.run(
        [UV, "pip", "install", "--quiet", "--python", venv, "awslambdaric==4.2.3"], check=True
    )
    return venv / "bin" / "python"


@pytest.mark.parametrize("path", EVENTS, ids=lambda path: path.name)
def test_each_built_handler_runs_under_lambdas_runtime(build, functions, bare_python, path):
    name = path.name.split(".")[0].title().replace("_", "")
    variables = functions[name]["Environment"]["Variables"]
    token = tokens.issue(Guard(variables), "test", "read").token
    event = json.loads(path.read_text().replace("TOKEN", token))
    with RuntimeApi(event) as runtime:
        environment = {k: v for k, v in os.environ.items() if k.startswith("AWS_")} | variables
        environment["AWS_LAMBDA_RUNTIME_API"] = runtime.url.removeprefix("http://")
        environment["PYTHONPATH"] = str(build / "Core" / "python")
        command = [bare_python, "-m", "awslambdaric", functions[name]["Handler"]]
        with subprocess.Popen(command, cwd=build / name, env=environment) as process:
            try:
                kind, body = runtime.results.get(timeout=60)
            finally:
                process.kill()
    assert kind == "response", body
    if name == "Api":
        assert json.loads(json.loads(body)["body"])["id"] == "render-1"
    elif name in ("Pause", "Resume"):  # The job has no work under way.
        assert json.loads(body)["step"] == "done"
