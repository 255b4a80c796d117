import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from leaseguard_local.simulators.server import Fault, Response
from leaseguard_pod.bundle import write_zipapp
from tests.agent.helpers import is_alive, let_reports_pass, picture, silence, until


@pytest.mark.parametrize(
    ("command", "code"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["./absent"], 127)],
)
def test_the_exit_code_is_passed_on(container, command, code):
    container.boot(command)
    assert container.exit_code() == code


def test_signals_are_forwarded(container):
    script = "trap 'echo hup >> got' HUP; trap 'exit 3' TERM; echo $$ >> starts"
    container.boot(["sh", "-c", script + "; while :; do sleep 0.02; done"])
    until(lambda: container.starts)
    # The signal is repeated, since the workload may write before the agent has learnt its id.
    until(lambda: container.agent.send_signal(signal.SIGHUP) or container.read("got"))
    container.agent.terminate()
    assert container.exit_code() == 3


def test_orphans_are_reaped(container):
    container.boot(["sh", "-c", "(sh -c 'echo $$ >> starts' &); exec sleep 60"])
    [orphan] = until(lambda: container.starts)
    assert until(lambda: not is_alive(orphan))


def test_the_workload_gets_the_environment_without_the_token(container):
    container.boot(["sh", "-c", "env > env"])
    assert container.exit_code() == 0
    assert "AKASH_DEPLOYMENT_SEQUENCE" in container.read("env")
    assert "LEASEGUARD_POD_TOKEN" not in container.read("env")


def test_each_boot_reports_under_a_new_name(container, guard):
    for _ in range(2):
        container.boot(["true"])
        container.exit_code()
    first = guard.reports[0]
    assert first == {
        "protocol": 1,
        "revision": 4,
        "exit_code": None,
        "leaving": False,
        "quiet_seconds": None,
        "rental": "28337339",
        "member": None,
        "boot": first["boot"],
        "uptime_seconds": first["uptime_seconds"],
        "phase": "booting",
        "snapshot": None,
        "restore": None,
        "restored_before": None,
        "volumes": None,
        "empty_at_start": None,
        "complaints": [],
        "found": None,
        "changed": [],
    }
    assert guard.last["phase"] == "running"
    assert len({report["boot"] for report in guard.reports}) == 2


def test_a_silent_guard_does_not_block_the_launch(container, guard):
    silence(guard)
    container.boot(["true"])
    assert container.exit_code() == 0


def test_a_redirect_is_not_followed(container, guard, store):
    guard.faults.append(Fault("", answer=Response(302, headers={"location": store.url})))
    container.boot(["true"])
    assert container.exit_code() == 0
    assert "HTTP 302" in container.read("log")
    assert store.requests == []


def test_a_freeze_at_boot_keeps_the_workload_from_starting(container, guard):
    guard.order(hold=True)
    container.boot()
    until(lambda: guard.last.get("phase") == "held")
    let_reports_pass(guard)
    assert container.starts == []
    guard.order(hold=False)
    assert until(lambda: container.starts)


def test_beside_the_workload_it_refuses_snapshots_and_ends_on_sigterm(container, guard, data):
    guard.order_snapshot("s1", data)
    container.boot(None)
    assert "beside" in until(lambda: guard.result("snapshot", "failed"))["error"]
    assert {report["phase"] for report in guard.reports} == {"beside"}
    container.agent.terminate()
    assert container.exit_code() == 143


def python_38():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(
        None, [*pyenv.glob("versions/3.8*/bin/python"), shutil.which("python3.8")]
    ):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.skip("there is no python3.8 on PATH or under pyenv's root")


def test_the_zipapp_pauses_resumes_and_ends_a_pod_on_python_38(
    container, guard, store, runpod, rent, data, tmp_path
):
    write_zipapp(tmp_path / "leaseguard-pod")
    program = [python_38(), "-I", tmp_path / "leaseguard-pod"]
    pod = rent(runtime=3600)
    (data / os.fsdecode(b"caf\xe9")).symlink_to("model.bin")
    os.truncate(data / "model.bin", 3 << 20)
    before = picture(data)

    container.boot(["sh", "-c", "trap '' TERM; echo $$ >> starts; exec sleep 60"], program)
    until(lambda: container.starts)
    guard.order_snapshot("s1", data)
    until(lambda: guard.result("snapshot", "uploaded"))
    container.kill()
    shutil.rmtree(data / "logs")

    guard.order_restore_of(guard.result("snapshot", "uploaded"))
    container.boot(["sh", "-c", "exit 5"], program)
    assert container.exit_code() == 5
    assert picture(data) == before
    assert not any(report["complaints"] for report in guard.reports)

    guard.order(deadline={"in_seconds": 0, "ending": "terminate"})
    container.boot(program=program)
    assert until(lambda: runpod.status(pod) is None)
