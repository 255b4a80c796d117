"""The manual controls and their audit trail."""

from tests.harness.world import DAY, HOUR, MINUTE


def close(world, rental, account="render", **body):
    return world.api.post(f"/v1/accounts/{account}/rentals/{rental}/close", json=body)


def test_a_stopped_disk_is_released_only_with_discard(world):
    pod = world.runpod.create_pod(volume=10)
    world.passes()
    assert close(world, pod).status_code == 202
    world.run(10)
    assert (world.runpod.status(pod), close(world, pod).status_code) == ("EXITED", 409)
    assert close(world, pod, discard=True).json()["closing"]
    world.run(10)
    assert (world.runpod.status(pod), close(world, pod).status_code) == (None, 202)
    assert "(local) asked for it" in world.events("rental.closing")[0]["message"]


def test_a_close_is_refused_where_it_would_do_harm(world):
    volume = world.runpod.create_volume(10)
    world.pod(network_volume=volume)
    kept = world.runpod.create_pod()
    world.passes()
    protection = f"/accounts/render/rentals/{kept}/protection"
    assert world.call("PUT", protection, {"note": "the gateway"})["protected"] == "the gateway"
    for rental, words in ((volume, "mounted"), (kept, "protected")):
        answer = close(world, rental, discard=True)
        assert (answer.status_code, words in answer.text) == (409, True)
    assert close(world, "nosuchpod").status_code == 404

    world.call("DELETE", protection)
    assert close(world, kept).status_code == 202


def test_a_snooze_stops_reminders_until_it_ends_or_things_get_worse(world):
    world.runpod.set_serverless_rate("0.5")
    world.akash.deploy(deposit=3_000_000)
    world.passes()
    for finding in world.findings():
        world.call("POST", f"/findings/{finding['id']}/snooze", {"for": "3d"})
    world.skip(4 * HOUR + 30 * MINUTE)
    world.passes()
    assert "URGENT" in world.emails("low runway")[-1].subject

    world.skip(2 * DAY)
    world.passes()
    assert len(world.emails("unexplained spend")) == 1
    world.skip(DAY)
    world.passes()
    assert len(world.emails("unexplained spend")) == 2


def test_a_warning_that_came_true_is_no_all_clear(world):
    world.akash.deploy(deposit=600_000)
    world.passes()
    world.skip(2 * HOUR)
    world.passes()
    assert not world.emails("Resolved")
    assert "was not fixed" in world.emails("Lapsed")[0].body
    assert "erased all its files" in world.emails("URGENT: rental lost")[0].body


def test_the_hold_stops_every_write_and_keeps_reminding(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    world.call("PUT", "/hold", {"on": True, "note": "migrating"})
    dseq = world.akash.deploy(deposit=6_000_000)
    world.service(rentals=[dseq])
    world.batch("stopped-later")
    world.batch("raised")
    pods = [world.pod(job, age_seconds=62 * MINUTE) for job in ("stopped-later", "raised")]
    stray = world.runpod.create_pod()
    world.passes()
    close(world, stray)
    world.run(2 * MINUTE)
    world.skip(HOUR)
    world.run(MINUTE)

    requests = world.runpod.requests + world.akash.requests
    assert {request.method for request in requests} == {"GET"}
    assert len(world.emails("hold")) == 2
    assert world.api.post("/v1/findings/hold:guard:stack/snooze").status_code == 409

    world.call("PATCH", "/jobs/raised", {"cap_usd": "500"})
    world.call("PUT", "/hold", {"on": False})
    world.run(MINUTE + 20)
    assert [world.runpod.is_billing(pod) for pod in (*pods, stray)] == [False, True, False]
    assert (len(world.akash.deposits(dseq)), world.findings("hold")) == (1, [])


def test_a_person_can_write_off_what_the_new_key_will_never_see(world):
    pod = world.runpod.create_pod()
    world.passes()
    world.runpod.add_foreign_key("foreign")
    world.secrets["RUNPOD_READ_KEY"] = "foreign"
    world.configure()
    world.batch()
    world.skip(HOUR)
    world.passes()
    assert world.job()["state"] == "lost"

    path = f"/v1/accounts/render/rentals/{pod}/close"
    # The rental may still be running.
    assert world.api.post(path, json={"discard": True}).status_code == 409
    assert world.api.post(path, json={"write_off": True}).status_code == 202
    world.passes()
    assert (world.findings("unreadable"), world.runpod.is_billing(pod)) == ([], True)


def test_each_control_leaves_one_event_that_names_whose_token_it_was(world):
    pod = world.runpod.create_pod(status="EXITED", volume=10)
    world.passes()
    (finding,) = world.findings()
    issued = world.call("POST", "/tokens", {"name": "dana", "scope": "admin"})
    world.api.headers["authorization"] = f"Bearer {issued['token']}"
    protection = f"/accounts/render/rentals/{pod}/protection"
    world.call("POST", f"/findings/{finding['id']}/snooze")
    for call in (
        ("PUT", protection, {"note": "the gateway"}),
        ("DELETE", protection),
        ("PUT", "/hold", {"on": True}),
        ("PUT", "/hold", {"on": False}),
    ):
        world.skip(1)
        world.call(*call)
        world.call(*call)

    by_dana = [
        e for e in world.events() if e["evidence"].get("by") == f"token {issued['id']} (dana)"
    ]
    assert [(event["type"], event["rental"]) for event in by_dana] == [
        ("finding.snoozed", pod),
        ("rental.protected", pod),
        ("rental.unprotected", pod),
        ("hold.on", None),
        ("hold.off", None),
    ]


def test_a_stopped_disk_is_not_erased_if_its_pod_has_just_been_started(world):
    pod = world.runpod.create_pod(status="EXITED", volume=10)
    world.passes()
    world.runpod.start_pod(pod)
    answer = world.api.post(f"/v1/accounts/render/rentals/{pod}/close", json={"discard": True})
    world.run(60)
    assert (answer.status_code, world.runpod.is_billing(pod)) == (409, True)
