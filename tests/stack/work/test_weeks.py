"""Four normal weeks send at most four e-mails each, and each mishap in them is told once.

Between its events a week moves in leaps, with every pass after each leap. Around a mishap, each
minute is played. Set LEASEGUARD_TEST_LEAP=60 to play every minute of the week, which takes long.
"""

import os
import time

import pytest

from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE, START

LEAP = int(os.environ.get("LEASEGUARD_TEST_LEAP", 2 * HOUR))
PEOPLE = ("ana", "bo", "cy", "di")


class Week:
    """Its hours count from Tuesday at 00:00 UTC. It begins at 09:00 that day."""

    def __init__(self, world, *accounts):
        self.world, self._plan, self.leap = world, [], LEAP
        world.settings["accounts"] = {name: world.settings["accounts"][name] for name in accounts}
        world.runpod.set_balance(100_000)
        world.configure()

    def at(self, hour, action):
        self._plan.append((START.timestamp() + (hour - 9) * HOUR, len(self._plan), action))

    def play(self):
        self.at(9 + 7 * 24, lambda: None)
        for when, _, action in sorted(self._plan):
            while (left := when - time.time()) > 0:
                step = min(left, self.leap - (time.time() - 10) % self.leap)
                self.world.skip(max(step - 10, 0))
                self.world.run(min(step, 10))
            action()
            self.world.run(10)
        return [email.subject.removeprefix("[leaseguard] ") for email in self.world.emails()]


def agent_host(world, *more):
    week = Week(world, "agents", *more)
    world.configure(agents={"top_up": {}, "spend": {"email_usd": 250}})
    world.akash.set_wallet(10**10)
    leases = [world.akash.deploy(deposit=12_000_000, price="300") for _ in range(40)]
    for number, dseq in enumerate(leases[1:], 1):
        world.service(f"agent-{number}", rentals=[dseq])
    env = world.service("agent-0", rentals=leases[:1], snapshot={"paths": ["/data"]})["pod_env"]
    agent = Agent(world, env, leases[0], eager=False)

    def pause():
        world.call("POST", "/jobs/agent-0/pause")
        world.run(3 * MINUTE)
        assert not world.akash.is_open(agent.rental)

    def lose_and_redeploy():
        world.akash.provider_close(leases[1])
        world.run(3 * MINUTE)
        world.call("POST", f"/jobs/agent-1/rentals/{leases[1]}/close")
        world.call("POST", "/jobs/agent-1/attempts")
        again = world.akash.deploy(deposit=12_000_000, price="300")
        world.call("PATCH", "/jobs/agent-1", {"rentals": [again]})
        world.run(2 * MINUTE)

    week.at(9.1, pause)
    week.at(60, lose_and_redeploy)
    return week


def render_farm(world):
    week, volume = Week(world, "render"), world.runpod.create_volume(500)
    for number in range(30):
        job, start = f"render-{number}", 10 + number * 5.5

        def launch(job=job):
            world.batch(job)
            world.pod(job, cost="3", network_volume=volume)
            world.passes()

        week.at(start, launch)
        week.at(start + 2, lambda job=job: world.call("POST", f"/jobs/{job}/finish", {}))
    return week


def small_team(world, registers=False):
    week = Week(world, "render")
    world.configure(render={"spend": {"email_usd": 150}})
    pods = [
        world.runpod.create_pod(name=f"{p}-dev", cost="1.99", volume=50, person=p) for p in PEOPLE
    ]

    def each(action):
        world.passes()
        list(map(action, pods))
        world.passes()

    for day in (0, 1, 2, 3, 6):
        week.at(day * 24 + 9.01, lambda: each(world.runpod.start_pod))
        week.at(day * 24 + 18, lambda: each(world.runpod.stop_pod))
    if registers:
        week.at(34, lambda: world.batch("ana", cap="40", rentals=pods[:1], by_hand=True))
        week.at(42.01, lambda: world.call("POST", "/jobs/ana/finish", {}))
    return week


WEEKS = {
    "40 services": agent_host,
    "30 renders": render_farm,
    "four people": small_team,
    "one registers": lambda world: small_team(world, registers=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WEEKS)
def test_a_normal_week_sends_at_most_four_emails(world, name):
    subjects = WEEKS[name](world).play()
    assert "Your weekly summary" in subjects
    assert len(subjects) <= 4, subjects


@pytest.mark.slow
@pytest.mark.parametrize("name", WEEKS)
def test_each_mishap_in_a_normal_week_is_told_once_and_in_time(world, name):
    week = agent_host(world, "render") if name == "40 services" else WEEKS[name](world)
    world.configure(render={"spend": {"email_usd": 250}})
    pods, runpod = {}, world.runpod

    def start(what, **more):
        options = {"cost": "1.99", "volume": 10} | more
        if name == "30 renders" and what != "forgotten":
            world.batch(what, max_runtime="none")
            options["env"] = {"LEASEGUARD_JOB": what}
        pods[what] = runpod.create_pod(name=what, **options)

    def told(what):
        return [
            email.subject
            for email in world.emails()
            if f'"{what}"' in email.body and "summary" not in email.subject
        ]

    def end(what):
        week.leap = LEAP
        if name == "30 renders" and what != "forgotten":
            world.call("POST", f"/jobs/{what}/finish", {"discard": True})
            world.run(10)
        else:
            runpod.terminate_pod(pods[what])
        world.passes()

    def never_boots():
        start("dud", cost="20", boots=False)
        world.run(16 * MINUTE + 10)
        assert told("dud") == ["[leaseguard] never started on render"]
        end("dud")

    def goes_idle():
        start("idle")
        world.run(2 * MINUTE)
        runpod.set_use(pods["idle"], 0)
        world.run(72 * MINUTE)
        assert told("idle") == ["[leaseguard] unused on render"]
        week.leap = min(LEAP, 10 * MINUTE)

    def is_told_of_the_forgotten_pod():
        world.run(MINUTE + 10)
        kind = "orphan" if name == "30 renders" else "long running"
        assert told("forgotten") == [f"[leaseguard] {kind} on render"]

    week.at(20, lambda: start("forgotten"))
    week.at(20 + 25 / 1.99, is_told_of_the_forgotten_pod)
    week.at(40, lambda: end("forgotten"))
    week.at(56, never_boots)
    week.at(68, goes_idle)
    week.at(79, lambda: end("idle"))
    week.play()
    assert [len(told(what)) for what in ("dud", "idle")] == [1, 1]
    assert [each for each in told("forgotten") if "Resolved" not in each] == told("forgotten")[:1]
    assert "render: 11.0 hours" in world.emails("summary")[0].body


def test_a_long_run_is_told_each_time_that_its_cost_doubles(world):
    world.configure(render={"spend": {"email_usd": 500}})
    world.runpod.create_pod(cost="1.99")
    for _ in range(14):
        world.skip(DAY / 2)
        world.passes()
    told = [email.body.partition("has cost over ")[2][:7] for email in world.emails("long running")]
    assert told == ["$25.00.", "$50.00.", "$100.00", "$200.00"]
