"""The real agent reports how its command ended, and whether its container is in use."""

import os

import pytest

from tests.agent.helpers import let_reports_pass, patched, take_snapshot, until

ONCE = ["sh", "-c", "echo $$ >> starts"]


def test_a_command_that_has_succeeded_is_not_run_again_until_the_guard_says(container, guard, data):
    guard.order(stays=True, exited=False)
    container.boot(ONCE)
    until(lambda: guard.last.get("exit_code") == 0)
    guard.order(exited=True)
    assert take_snapshot(guard, data)["unclean"] is None
    guard.order(hold=False, snapshot=None)
    until(lambda: guard.last["phase"] == "running")

    boot = guard.last["boot"]
    container.boot(ONCE)
    until(lambda: guard.last["boot"] != boot and guard.last["phase"] == "running")
    let_reports_pass(guard)
    assert len(container.starts) == 1
    guard.order(exited=False)
    until(lambda: len(container.starts) == 2)
    let_reports_pass(guard)
    container.agent.terminate()
    assert (container.exit_code(), guard.last["leaving"]) == (143, True)


def test_with_no_guard_the_environment_and_the_state_file_keep_it_from_running_again(container):
    container.env |= {"LEASEGUARD_RUN_ONCE": "1", "LEASEGUARD_API": ""}
    for times in (1, 2):
        container.boot(ONCE)
        until(lambda times=times: container.read("log").count("is not run again") == times)
    assert len(container.starts) == 1


@pytest.mark.parametrize(("code", "stays"), [(3, True), (0, False)])
def test_any_other_end_is_reported_before_the_agent_exits(container, guard, code, stays):
    guard.order(stays=stays, exited=False)
    container.boot(["sh", "-c", f"exit {code}"])
    assert (container.exit_code(), guard.last["exit_code"]) == (code, code)


def test_it_reads_the_gpus_and_its_own_container(container, guard, tmp_path):
    (tmp_path / "cpu.stat").write_text("usage_usec 1000\n")
    (tmp_path / "dev").write_text("Inter-|\n face |\n  eth0: 1 0 0 0 0 0 0 0 1 0\n")
    gpus, program = tmp_path / "gpus", tmp_path / "nvidia-smi"
    gpus.write_text("0\n3\n")
    program.write_text(f"#!/bin/sh\nexec cat {gpus}\n")
    program.chmod(0o755)
    container.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    # A container sees only its own processes, but this machine has others that are at work.
    container.boot(
        program=patched(
            "from leaseguard_pod.usage import gauges, quiet; quiet.READ_SECONDS = 0.1; "
            "quiet.LONGEST_GAP_SECONDS = 3; gauges.other_processes = list; gauges.TERMINALS = ''; "
            f"gauges.CGROUP, gauges.NETWORK, gauges.KEEP_AWAKE = '{tmp_path}', 'dev', 'awake'"
        )
    )
    for use, rest in (
        (lambda: gpus.write_text("0\n80\n"), lambda: gpus.write_text("0\n0\n")),
        ((tmp_path / "awake").touch, (tmp_path / "awake").unlink),
    ):
        until(lambda: guard.last.get("quiet_seconds"))
        use()
        until(lambda: guard.last["quiet_seconds"] == 0)
        rest()
    gpus.write_text("0\n[N/A]\n")
    until(lambda: guard.last["quiet_seconds"] is None)


def test_a_command_has_succeeded_only_once_what_it_left_behind_is_at_rest(container, guard, data):
    guard.order(stays=True, exited=False)
    render = f"for n in $(seq 15); do head -c 9000 /dev/zero > {data}/$n.png; sleep 0.1; done"
    container.boot(
        ["sh", "-c", f"sleep 600 & ({render}) &"],
        program=patched("from leaseguard_pod import exits; exits.CALM_SECONDS = 0.7"),
    )
    until(lambda: guard.last.get("exit_code") == 0)
    assert (data / "15.png").exists()
