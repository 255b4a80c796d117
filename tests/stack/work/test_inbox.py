"""Grace periods, thresholds and the summary, and what a team with no job can see."""

import csv
import io
import json
import re
from decimal import Decimal

import pytest

from tests.cli.driver import as_toml, logged_in, run
from tests.harness.world import DAY, HOUR, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)


def days_pass(world, count, passes_a_day=2):
    for _ in range(count * passes_a_day):
        world.skip(DAY / passes_a_day)
        world.passes()


def test_a_volume_is_told_and_offered_for_erasing_only_a_week_after_its_last_mount(world):
    volume = world.runpod.create_volume(100)
    world.passes()
    days_pass(world, 6, 1)
    pod = world.runpod.create_pod(network_volume=volume)
    world.passes()
    world.runpod.terminate_pod(pod)
    world.passes()
    days_pass(world, 6, 1)
    (finding,) = world.findings()
    assert ("close" in finding["action"], world.emails("volume")) == (False, [])
    days_pass(world, 3, 1)
    (email,) = world.emails("volume")
    assert f"close render/{volume} --discard" in email.body


@pytest.mark.parametrize(
    ("orphans", "by_hand", "found"), [("report", False, 1), ("off", False, 0), ("report", True, 0)]
)
def test_orphans_are_on_only_where_a_program_launches(world, orphans, by_hand, found):
    world.configure(render={"orphans": orphans})
    own, _ = (world.runpod.create_pod(age_seconds=HOUR) for _ in range(2))
    world.batch(rentals=[own] * by_hand)
    world.run(2 * MINUTE)
    assert len(world.findings("orphan")) == (2 * found)


@pytest.mark.slow
def test_a_third_day_suggests_a_threshold_that_then_keeps_the_account_quiet(world):
    world.runpod.postpaid = True
    world.configure(render={"protect": ["*"]})
    world.runpod.create_pod(cost="7")
    days_pass(world, 3, 6)
    said = [re.search(r"email_usd = (\d+)", email.body) for email in world.emails("has spent")]
    assert [bool(each) for each in said] == [False, False, True, True][: len(said)]
    world.configure(render={"spend": {"email_usd": int(said[2][1])}})
    days_pass(world, 2, 6)
    assert len(world.emails("has spent")) == len(said)


@pytest.mark.slow
@pytest.mark.parametrize(("every", "count"), [("weekly", 4), ("monthly", 1), ("off", 0)])
def test_the_summary_comes_as_often_as_it_is_asked_for(world, every, count):
    world.settings["alerts"]["summary"] = every
    world.configure()
    world.passes()
    days_pass(world, 27, 1)
    assert [each.subject for each in world.emails()] == [
        f"[leaseguard] Your {every} summary"
    ] * count


def test_the_summary_has_spend_labels_disks_and_what_policies_would_have_done(world):
    world.set_policies({"max_runtime": "2h", "labels": {"project": "moon"}})
    world.runpod.create_pod(name="old", status="EXITED", volume=100)
    pod = world.runpod.create_pod(name="dev", cost="2", person="ana@example.com")
    world.run(3 * MINUTE)
    world.skip(3 * HOUR - 3 * MINUTE)
    world.passes()
    world.runpod.terminate_pod(pod)
    days_pass(world, 7, 4)
    body = world.emails("summary")[0].body
    assert re.search(r"render: \$9\.\d\d, in the 6 days", body), body
    assert "person: ana@example.com $6.00" in body
    assert "project: moon $9." in body
    assert '("old") has been stopped since 2027-01-12' in body
    assert f'Policy team would have ended {pod} ("dev")' in body


def test_the_status_has_each_rentals_age_and_cost_in_all_its_runs(world):
    old = world.runpod.create_pod(status="EXITED", volume=100, age_seconds=7 * DAY)
    pod = world.runpod.create_pod(cost="2", volume=10, age_seconds=HOUR)
    dseq = world.akash.deploy(deposit=10**8, age_blocks=1200)
    for change in (world.runpod.stop_pod, world.runpod.start_pod, lambda _: None):
        world.passes()
        change(pod)
        world.passes()
        world.skip(HOUR)
    world.passes()
    costs = {
        each["id"]: (Decimal(each["cost_usd"]), each["cost_is_whole"])
        for each in world.status()["rentals"]
    }
    assert costs == {
        old: (pytest.approx(world.runpod.cost_of(old), abs=Decimal("0.05")), False),
        pod: (pytest.approx(world.runpod.cost_of(pod), abs=Decimal("0.01")), True),
        dseq: (pytest.approx(world.akash.spent(dseq) / 10**6, abs=Decimal("0.01")), True),
    }
    assert re.search(rf"{old} pod stopped 7d \$0.03 \$4.7\d\+", run("status", 1).said)


@pytest.mark.slow
def test_a_team_with_no_job_sees_its_spend_by_rental_and_by_person(world):
    world.configure(render={"spend": {"email_usd": 500}})
    made = [("a", "ana", "1"), ("b", "bo", "2"), ("=cmd()", "bo", "0.5")]
    pods = [world.runpod.create_pod(name=n, person=person, cost=cost) for n, person, cost in made]
    world.passes()
    days_pass(world, 2, 6)
    world.runpod.terminate_pod(pods[1])
    days_pass(world, 1, 6)
    assert re.search(rf"{pods[1]} b person=bo 3d \$96.00", run("report").said)
    assert re.search(
        r"ana 0 1 \$72.00 bo 0 2 \$132.00 Total 0 3 \$204.00", run("report --by person").said
    )
    rows = list(csv.DictReader(io.StringIO(run("report --rentals --csv").out)))
    assert [(row["name"], row["label:person"]) for row in rows] == [
        ("b", "bo"),
        ("a", "ana"),
        ("'=cmd()", "bo"),
    ]


def test_a_policys_runs_are_counted_once(world):
    pod = world.runpod.create_pod(cost="2", person="ana")
    world.passes()
    world.skip(2 * HOUR)
    world.set_policies({"labels": {"project": "moon"}})
    world.passes()
    world.skip(HOUR)
    world.passes()
    for label, value in (("project", "moon"), ("person", "ana")):
        (group,) = world.call("GET", "/report", by=label)["groups"]
        assert (group["value"], round(Decimal(group["spent_usd"]), 2)) == (
            value,
            round(world.runpod.cost_of(pod), 2),
        )


def test_limits_can_be_added_to_and_a_running_pod_is_shown_no_token(world):
    pod = world.runpod.create_pod(age_seconds=HOUR)
    ran = run(f"register dev --account render --rental {pod} --cap 20 --runtime 8h")
    assert "LEASEGUARD" not in ran.said
    assert "It reaches a limit at 2027-01-12 15:59 UTC" in ran.said
    run("extend dev +4h")
    run("raise dev +5")
    assert (world.job("dev")["max_runtime"], world.job("dev")["cap_usd"]) == ("12h", "25.00")


@pytest.fixture
def config(world, tmp_path, monkeypatch):
    for name, secret in world.secrets.items():
        monkeypatch.setenv(name, secret)

    def write(*policies):
        own = [{"name": f"p{n}", "account": "render"} | each for n, each in enumerate(policies)]
        (tmp_path / "c.toml").write_text(as_toml(world.settings | {"policies": own}))
        return tmp_path / "c.toml"

    return write


def test_check_finds_a_dud_and_a_forgotten_pod_and_shows_what_policies_would_do(world, config):
    world.runpod.create_pod(name="ana-dud", boots=False, age_seconds=HOUR)
    world.forgotten_pod(name="ana-dev-lg-8hr", volume=10)
    file = config(
        {"match": ["ana-*", "dev"], "max_runtime": "12h", "act": "stop"}, {"match": "ana-dud"}
    )
    world.deployment.calls.clear()
    found = json.loads(run(f"check --config {file} --json", 1).out)
    assert world.deployment.calls == []
    assert sorted(each["kind"] for each in found["findings"]) == ["long_running", "never_started"]
    said = run(f"check --config {file}", 1).said
    for words in (
        "It would reach its runtime in 12 hours",
        "will be stopped, which keeps its volume disk",
        "it keeps running, since it has no disk that a stop would keep",
        "lg-8hr in its name sets no limit",
        'The pattern "dev" matches nothing now. A pattern must match a whole name; try "*dev*"',
        "An earlier policy takes all that it matches",
    ):
        assert words in said


def test_a_push_shows_what_a_policy_would_do_before_it_asks(world, config):
    own, free = (world.runpod.create_pod(name=name, volume=10) for name in ("own", "free"))
    world.batch(rentals=[own])
    file = config({"cap_usd": 40, "act": "stop"})
    said = run(f"config push {file}", 4, typed="n\n").said
    assert f'{own} ("own") belongs to a job or the inventory, and is left alone' in said
    assert f'{free} ("free") gets a cap of $40.00. It would reach its cap in 3 days' in said
    assert "Policy p0 stops rentals at their limits" in said
    assert not world.deployment.stack.guard.config.policies
    run(f"config push {file}", typed="y\n")
    assert "Nothing changes" in run(f"config push {file}").said


def test_a_policys_pod_is_extended_by_its_own_id(world):
    world.set_policies({"max_runtime": "12h"})
    pod = world.runpod.create_pod(age_seconds=HOUR)
    world.run(2 * MINUTE)
    assert "a runtime of 16h" in run(f"extend {pod} +4h").said
    assert "there is no job nothing" in run("extend nothing +4h", 5).said


def test_a_policy_with_no_header_is_told_so_in_the_configs_own_words(tmp_path):
    file = tmp_path / "leaseguard.toml"
    account = '[accounts.a]\nprovider = "runpod"\nkey = "env:KEY"\n'
    file.write_text(f'{account}max_runtime = "12h"\nact = "stop"\n')
    said = run(f"check --config {file}", 2).said
    assert "accounts.a.max_runtime:" in said
    assert "begin it with a line [[policies]]" in said
