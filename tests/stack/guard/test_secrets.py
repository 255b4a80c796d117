"""Each channel's address and each way of signing in holds a secret, and none may get out."""

import pytest

from leaseguard.store.layout import text_of
from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import run
from tests.harness.pods import Backend
from tests.harness.world import MINUTE

FAILURES = {
    "a refusal that quotes it": lambda quoted: Fault("", Response(400, {"description": quoted})),
    "an error that quotes it": lambda quoted: Fault("", Response(503, {"message": quoted})),
    "a redirect": lambda quoted: Fault("", Response(302, {}, {"location": f"/{quoted}"})),
    "no answer": lambda _: Fault("", drop=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("failure", FAILURES)
def test_no_secret_is_in_a_log_record_alert_or_answer(world, failure, caplog, capsys):
    channels = world.use_every_chat() | {"hook": world.endpoint(("alerts", "webhook"), Backend())}
    code = world.call("POST", "/sign-ins")["url"].partition("#")[2]
    device = world.call("POST", "/sign-ins/redeem", {"code": code})["token"]
    last_parts = (secret.rpartition("/")[2] for secret in world.secrets.values())
    planted = {*last_parts, code, device, world.token}
    for channel in channels.values():
        channel.faults.append(FAILURES[failure](" ".join(sorted(planted))))

    world.forgotten_pod()
    world.run(12 * MINUTE)
    with world.deployment.as_deployer():
        doctor = run("doctor", (0, 1)).said
    for channel in channels.values():
        channel.faults.clear()
    world.run(5 * MINUTE)

    reads = ("status", "events", "tokens", "page", "page/view")
    notes = world.deployment.stack.guard.notes
    places = {
        "log": str([vars(record) for record in caplog.records if record.name == "leaseguard"]),
        "output": "".join(capsys.readouterr()),
        "table": " ".join(f"{item} {text_of(item)}" for item in world.deployment.table.items()),
        "bucket": str([notes.read(f"chats/{name}.json") for name in channels]),
        "e-mails": str(world.emails()),
        "messages": str([each.body for channel in channels.values() for each in channel.requests]),
        "answers": " ".join(world.api.get(f"/v1/{path}").text for path in reads),
        "doctor": "".join(doctor.split()),
    }
    assert len(world.emails("not taking")) >= 4
    assert [(place, s) for place, text in places.items() for s in planted if s in text] == []
