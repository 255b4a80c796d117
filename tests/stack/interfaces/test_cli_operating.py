"""The commands that need a token, against the real API."""

import csv
import json
import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import COMMAND, logged_in, parse, run
from tests.harness.pods import Agent, unzipped
from tests.harness.world import HOUR, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)
PATHS = {"paths": ["/data"]}


def saving_job(world, flaw=None):
    env = world.batch(snapshot=PATHS, cap="500")["pod_env"]
    pod = world.pod(volume=10)
    agent = Agent(world, env, pod, flaw=flaw)
    world.passes()
    return pod, agent


def advice(world):
    """Returns the commands in alerts as a person would copy them. Each must parse."""
    shown = run("findings").out + "".join(event["action"] or "" for event in world.events())
    return {line: parse(line) for line in re.findall(r"`leaseguard ([^`\n]+)`", shown)}


def paste(world, start, typed=None):
    (line,) = {line for line in advice(world) if line.startswith(start)}
    return run(line, typed=typed)


def test_the_advice_about_limits_works_when_pasted(world):
    world.batch(max_runtime="1h", cap="100")
    world.batch("capped")
    pod = world.pod(age_seconds=59 * MINUTE, volume=10)
    capped = world.pod("capped", age_seconds=62 * MINUTE, volume=10)
    world.passes()
    world.run(2 * MINUTE)
    assert {world.job(job)["state"] for job in ("render-1", "capped")} == {"budget_exceeded"}

    assert "leaseguard resume render-1" in paste(world, "extend render-1").out
    assert "is running" in paste(world, "resume render-1").said
    assert world.runpod.is_billing(pod)
    assert "a cap of $75.00" in paste(world, "raise capped").said
    assert "A disk was kept" in paste(world, "finish capped", typed="y\n").said
    world.passes()
    assert "its volume disk included" in paste(world, f"close render/{capped}", typed="y\n").said
    assert world.runpod.status(capped) is None


def test_the_advice_about_leaks_works_when_pasted(world):
    world.configure(agents={"orphans": "close"})
    ours, leak, *_ = (world.akash.deploy(deposit=10**8, age_blocks=600) for _ in range(5))
    world.inventory("agents", [])
    run("hold on --note moving")
    world.run(2 * MINUTE)
    assert "(moving)" in run("hold").said

    paste(world, "hold off")
    paste(world, "findings")
    paste(world, f"protect agents/{ours}")
    assert "is refunded" in paste(world, f"close agents/{leak}", typed="y\n").said
    world.passes()
    asked = paste(world, "release-brake", typed="y\n").said
    assert (asked.count("is in no job"), ours in asked) == (3, False)
    assert world.events("brake.released")
    assert (world.akash.is_open(ours), world.akash.is_open(leak)) == (True, False)
    assert run(f"unprotect agents/{ours} --json").json["protected"] is None


def test_a_limit_is_not_lowered_by_accident(world):
    world.batch()
    world.service()
    for line in ("raise render-1 25", "extend render-1 2h", "raise agent-1 9", "extend agent-1 9h"):
        assert "--lower" in run(line, 4).err
    assert "no terminal" in run("raise render-1 25 --lower", 4).err
    assert [e["type"] for e in world.events() if e["job"]] == ["job.admitted"] * 2
    assert run("raise render-1 $25 --lower --yes --json").json["cap_usd"] == "25.00"


def test_nothing_is_destroyed_without_a_yes(world):
    pod, _ = saving_job(world)
    for typed in (None, "n\n", "\n", ""):
        said = run("finish render-1 --discard", 4, typed).said
        assert all(words in said for words in (pod, "erases all its files", "There is no snapshot"))
    assert "or add --discard" in run("finish render-1 --yes", 4).err
    assert world.job()["state"] == "running"
    assert run("finish render-1 --discard --yes --json").json["state"] == "finished"
    assert (world.runpod.status(pod), "has finished" in run("finish render-1").out) == (None, True)


def test_snapshot_pause_download_and_resume(world):
    pod, agent = saving_job(world)
    assert "is verified" in run("snapshot render-1").said
    agent.data = b"later"
    ran = run("pause render-1 --json")
    assert (ran.json["state"], "is pausing" in ran.err) == ("paused", True)
    assert not world.runpod.is_billing(pod)

    newest, older = run("snapshots list render-1 --json").json["snapshots"]
    assert newest["id"] in run("snapshots list render-1").out
    run("snapshots download render-1")
    run(f"snapshots download render-1 {older['id']} -o old.tar.gz")
    saved = Path(f"render-1-{newest['id']}.tar.gz")
    assert [unzipped(each.read_bytes()) for each in (saved, Path("old.tar.gz"))] == [
        b"later",
        b"state",
    ]
    assert saved.stat().st_mode & 0o777 == 0o600
    assert "exists already" in run("snapshots download render-1 -o old.tar.gz", 2).err
    assert run("resume render-1 --no-wait --json").json["state"] == "resuming"


@pytest.mark.parametrize("command", ["pause", "snapshot"])
def test_a_failed_snapshot_exits_1_and_closes_nothing(world, command):
    pod, _ = saving_job(world, flaw="fails")
    assert "out of memory" in run(f"{command} render-1", 1).err
    assert world.runpod.is_billing(pod)


def test_a_failed_resume_exits_1(world):
    saving_job(world)
    run("pause render-1")
    world.runpod.faults.append(Fault("POST .*/action", Response(400, {"detail": "no free GPU"})))
    assert "resume failed" in run("resume render-1", 1).err


def test_a_close_that_does_not_work_is_not_called_done(world):
    pod = world.runpod.create_pod()
    world.passes()
    world.runpod.faults.append(Fault("DELETE", Response(500)))
    assert f"leaseguard why render/{pod}" in run(f"close render/{pod} -y --timeout 5s", 7).err
    world.run(6 * MINUTE)
    assert "500" in run(f"close render/{pod} -y", 1).err


def test_a_wait_says_when_the_hold_is_in_its_way(world):
    world.batch()
    world.pod()
    world.passes()
    run("hold on")
    assert "leaseguard hold off" in run("finish render-1 --yes", 1).err


def test_from_a_quote_to_the_report(world):
    assert "--monthly-cap" in run("tenants set 007", 2).err
    run("tenants set 007 --monthly-cap 100 --require-quote")
    assert run("tenants set 007 --monthly-cap 200 --json").json["require_quote"] is True
    quoted = run(
        "quote --account render --tenant 007 --gpu g --work frames=60 --rate 48 "
        """--signature '{"samples": 128}' --seconds-per-unit 60"""
    )
    (line,) = re.findall(r"`leaseguard (.+)`", quoted.out)
    assert "LEASEGUARD_JOB=1e5\n" in run(line.replace("JOB", "1e5")).out
    assert run("attempt 1e5 --json").json["attempts"] == 2
    run(f"bind 1e5 --rental {world.runpod.create_pod(cost='48', age_seconds=HOUR)}")
    world.passes()
    run("finish 1e5 --outcome succeeded --yes")

    assert '{"samples": 128}' in run("estimates").out
    assert "1e5" in run("tenants show 007").out
    assert re.search(r"007 +1 +\$48\.", run("report --month 2027-01").out)
    job, *gaps, _, _ = csv.DictReader(run("report --csv").out.splitlines())
    assert (job["job"], job["tenant"], job["estimate_usd"]) == ("'1e5", "'007", "60.48")
    assert [(gap["row"], gap["account"]) for gap in gaps] == [("gap", "agents"), ("gap", "render")]
    assert "month: give a UTC month" in run("report --month January", 2).err


def test_every_read_has_json_and_fits_80_columns(world):
    world.batch()
    world.batch("done")
    world.call("POST", "/jobs/done/finish")
    pod = world.pod(age_seconds=55 * MINUTE)
    world.passes()
    world.run(5)
    assert run("status --json", 1).json["rentals"] == world.status()["rentals"]
    assert run("job render-1 --json").json == world.job()
    assert [job["id"] for job in run("jobs --json").json["jobs"]] == ["render-1"]
    assert [job["id"] for job in run("jobs --all --json").json["jobs"]] == ["render-1", "done"]
    assert run(f"why render/{pod} --json").json["job"]["id"] == "render-1"
    (finding,) = run("findings --account render --json").json["findings"]
    run(f"snooze {finding['id']} --for 2h")

    for line, words in {
        "findings": "snoozed until 2027-01-12 11:00 UTC",
        "jobs": "render-1 running at_risk working $44.07 $50.00 7 minutes",
        "why render-1": "(in 7 minutes): End job render-1",
        f"why {pod}": f"Pod render/{pod}",
        "events": "job.running",
    }.items():
        ran = run(line)
        assert words in ran.said
        assert max(map(len, ran.out.splitlines())) <= 80
    assert "no job" in run("job nothing", 5).err


def test_a_guard_that_has_stopped_is_not_reported_as_well(world, gateway):
    world.passes()
    assert "No findings." in run("status").out
    world.disabled.update(world.deployment.stack.scheduled)
    world.skip(HOUR)
    assert "No findings" not in run("status", 3).out
    ran = run("findings --json", 3)
    assert (ran.json, "no fresh read of agents, render" in ran.err) == ({"findings": []}, True)
    assert "No findings" not in run("findings", 3).said

    world.invoke("ReconcileLeases")
    said = run("status").said
    assert ("No findings" in said, "The balance of agents is unknown" in said) == (False, True)


def test_a_guard_that_watches_nothing_is_not_reported_as_well(world):
    world.settings["accounts"] = {}
    world.configure()
    assert "no accounts" in run("status", 3).said
    run("findings", 3)


def test_a_mistyped_account_is_not_an_account_with_no_jobs(world):
    assert "No unfinished jobs" in run("jobs --account render").out
    for line in ("jobs", "jobs --all", "findings"):
        assert "agents, render" in run(f"{line} --account rendr", 2).err


def test_events_are_followed_from_the_end_until_ctrl_c(world, monkeypatch):
    world.batch("old")
    world.events()
    steps = iter([lambda: (world.batch("new"), world.events())])

    def sleep(_):
        if (step := next(steps, None)) is None:
            raise KeyboardInterrupt
        step()

    monkeypatch.setattr("leaseguard_client.polling.time", SimpleNamespace(sleep=sleep))
    lines = run("events --follow --last 0 --json").out.splitlines()
    assert [json.loads(line)["job"] for line in lines] == ["new"]
    assert len(run("events --after 0 --json").out.splitlines()) == len(world.events())


def test_an_inventory_is_as_old_as_its_file_and_an_empty_one_is_questioned(world):
    dseq = world.akash.deploy(deposit=10**8)
    world.passes()
    Path("ids").write_text(f"{dseq}\n")
    os.utime("ids", (time.time() - HOUR,) * 2)
    assert run("inventory push ids --json").json["inventories"] == [
        {"account": "agents", "as_of": "2027-01-12T08:00:00Z", "count": 1}
    ]
    assert "--as-of" in run("inventory push ids --as-of 2027-01-12T09:00", 2).err
    assert "agents, render" in run("inventory push ids --account other", 2).err
    Path("ids").write_text("")
    assert "has no ids" in run("inventory push ids", 2).err
    assert f"agents/{dseq}" in run("inventory push ids --account agents --as-of now", 4).err
    assert "lists 0" in run("inventory push ids --account agents --as-of now --yes").out


def test_the_shell_completes_job_ids(world, monkeypatch, capsys):
    world.batch()
    world.service()
    capsys.readouterr()
    monkeypatch.setenv("_LEASEGUARD_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "leaseguard pause re")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        COMMAND.main([], prog_name="leaseguard")
    assert capsys.readouterr().out == "render-1\n"


def test_a_pods_name_is_not_taken_for_its_id(world):
    pod = world.runpod.create_pod(name="notebook")
    world.batch()
    world.passes()
    register = "register finetune --account render --cap 40 --rental"
    for start in (f"{register} ", "bind render-1 --rental "):
        assert f"give {pod}" in run(f"{start}notebook", 2).said
    run("job finetune", 5)
    assert "check the id" not in run(f"{register} {pod}").said
    assert "check the id" in run("bind finetune --rental xk3f9a2b7c1d0e").said


def test_an_old_rental_is_not_put_past_a_limit_without_a_yes(world):
    pod = world.runpod.create_pod(cost="2", age_seconds=5 * HOUR)
    dseq = world.akash.deploy(deposit=10**8, age_blocks=3000)
    world.passes()
    world.batch("small", cap="5")
    world.events()
    register = f"register finetune --account render --rental {pod}"
    for line, words in {
        f"{register} --cap 40 --runtime 4h": "5 hours of its runtime of 4h",
        f"{register} --cap 9": "$10.00 of its cap of $9.00",
        f"bind small --rental {pod}": "will be deleted, which erases all its files",
        f"register a --account agents --cap 2 --rental {dseq}": "$3.00 of its cap",
    }.items():
        assert words in run(line, 4).said
    assert not world.events("rental.bound")
    assert "(in 7 hours)" in run(f"{register} --cap 40 --runtime 12h").said
    run(f"register a --account agents --cap 2 --rental {dseq} --yes")


def test_a_finished_job_gives_no_variables_for_a_new_pod(world):
    register = "register finetune --account render --cap 40"
    run(register)
    run("finish finetune --yes")
    again = run(register, 4)
    assert (again.out, "under a new id" in again.said) == ("", True)


def test_finish_teaches_the_work_done_and_the_start_up(world):
    asking = "quote --account render --gpu g --rate 1 --signature s --work frames=10 --json"
    quote = run(f"{asking} --seconds-per-unit 600").json["id"]
    run(f"register render-1 --account render --quote {quote}")
    world.pod(cost="1", age_seconds=10 * MINUTE)
    world.passes()
    run("finish render-1 --yes --outcome succeeded --work frames=5 --startup-seconds 100")
    assert "100 s to start + 10 x 100" in run(asking).json["arithmetic"][2]
