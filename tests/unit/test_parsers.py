"""Whatever a provider or a caller sends, the result is a value or an error that we expect."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaseguard.actions.check import check
from leaseguard.model.config import build_config
from leaseguard.model.errors import BadInput
from leaseguard.model.money import format_usd
from leaseguard.model.times import format_duration, parse_duration
from leaseguard.providers.akash import sdl
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.server import Response
from tests.harness.timeline import virtual_time
from tests.mangling import mangled


@pytest.fixture(scope="module")
def providers():
    with virtual_time(datetime(2027, 1, 12, tzinfo=UTC)), simulated() as providers:
        providers.akash.deploy(age_blocks=900)
        providers.akash.reclaim(providers.akash.deploy(persistent=True), 3600)
        providers.akash.provider_close(providers.akash.deploy(age_blocks=9))
        providers.akash.owner_close(providers.akash.deploy("77", age_blocks=9))
        volume = providers.runpod.create_volume(10)
        providers.runpod.create_pod(volume=5, network_volume=volume, env={"LEASEGUARD_JOB": "a"})
        providers.runpod.queue_pod()
        providers.runpod.quotas = None
        yield providers


@pytest.mark.parametrize("name", ["agents", "render"])
@settings(max_examples=150)
@given(data=st.data())
def test_a_mangled_provider_answer_never_crashes_a_look(providers, name, data):
    simulator = providers.akash if name == "agents" else providers.runpod
    config = build_config({"accounts": {name: providers.settings()["accounts"][name]}})
    honest, answers = type(simulator).answer, {}

    def look(replacements):
        def answer(request):
            key = f"{request} {request.query}"
            real = answers.setdefault(key, honest(simulator, request))
            return Response(real.status, replacements.get(key, real.body), real.headers)

        simulator.answer = answer
        return check(config, {name: frozenset({"77"})}, lambda ref: providers.secrets()[ref[4:]])

    if not hasattr(simulator, "recorded"):
        assert look({}).accounts[0].readable
        simulator.recorded = dict(sorted(answers.items()))
    key = data.draw(st.sampled_from(list(simulator.recorded)))
    status = look({key: data.draw(mangled(simulator.recorded[key].body))})
    assert json.loads(status.model_dump_json())["accounts"][0]["readable"] or not status.rentals


SDL = {
    "services": {"web": {"env": ["A=1"]}},
    "profiles": {"placement": {"dcloud": {}}},
    "deployment": {"web": {"dcloud": {"count": 1}}},
}


@given(st.one_of(mangled(SDL).map(json.dumps), st.text(max_size=30)))
def test_an_sdl_is_prepared_or_refused(text):
    with suppress(BadInput):
        assert "leaseguard-job" in sdl.prepare(text, "job", {"A": "2"})


@given(st.integers(1, 3650 * 86400))
def test_durations_survive_being_stored(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


@given(st.decimals(-(10**12), 10**12, places=6))
def test_dollars_survive_being_written(amount):
    text = format_usd(amount)
    assert (Decimal(text), "E" in text, len(text.partition(".")[2]) >= 2) == (amount, False, True)
