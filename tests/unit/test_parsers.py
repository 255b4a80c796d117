"""Whatever a provider or a caller sends, the result is a value or an error that we expect."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from hypothesis import example, given, settings
from hypothesis import strategies as st

from leaseguard.budgets.rules import estimates
from leaseguard.model.errors import BadInput, RemoteError
from leaseguard.model.job import MARKER
from leaseguard.model.money import format_usd
from leaseguard.model.quote import QuoteRequest
from leaseguard.model.spend import Day
from leaseguard.model.times import format_duration, parse_duration, utcnow
from leaseguard.passes.check import check
from leaseguard.providers.akash import sdl
from leaseguard.providers.akash.chain.grantee import Grantee
from leaseguard.providers.akash.console.client import Bid, Console
from leaseguard.providers.akash.wallet import grants
from leaseguard.providers.akash.wallet.records import Intent
from leaseguard.providers.protocol import LaunchFailed
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.reader import RunPod
from leaseguard.providers.vast.client import Client as VastClient
from leaseguard.providers.vast.launch import VastLaunch
from leaseguard.providers.vast.reader import Vast
from leaseguard.providers.vast.writer import VastWriter
from leaseguard.runtime.config_file import build_config
from leaseguard.services import hooks
from leaseguard.spend.rules import daily
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.runpod import READ_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Backend
from tests.harness.timeline import virtual_time
from tests.harness.world import HOOK_SECRET
from tests.mangling import Recording, mangled


@pytest.fixture
def providers():
    with virtual_time(datetime(2027, 1, 12, 9, tzinfo=UTC)), simulated() as providers:
        providers.runpod.quotas, providers.vast.settings.has_gaps = None, False
        yield providers


def survives(action, examples=100, expected=RemoteError):
    """Checks that any one mangled response gives a value or an expected error.

    Returns the unmangled result.
    """
    recording = Recording(action)

    @settings(max_examples=examples)
    @given(st.data())
    def replay(data):
        with suppress(expected):
            recording.replay(data)

    replay()
    return recording.honest_result


@pytest.mark.parametrize("name", ["agents", "render", "spot"])
def test_a_look(providers, name):
    providers.akash.deploy(age_blocks=900)
    providers.akash.reclaim(providers.akash.deploy(persistent=True), 3600)
    providers.akash.provider_close(providers.akash.deploy(age_blocks=9))
    providers.akash.owner_close(providers.akash.deploy("77", age_blocks=9))
    volume = providers.runpod.create_volume(10)
    providers.runpod.create_pod(volume=5, network_volume=volume, env={"LEASEGUARD_JOB": "a"})
    providers.runpod.queue_pod()
    mounted, env = providers.vast.create_volume(), {"LEASEGUARD_JOB": "a"}
    instance = providers.vast.create(env=env, disk=9, volume=mounted, age_seconds=9000, days=0.5)
    providers.vast.transfer(instance, up_gb=1), time.sleep(99)
    config = build_config({"accounts": providers.settings([name])["accounts"]})

    def look():
        status = check(config, {name: frozenset({"77"})}, lambda ref: providers.secrets()[ref[4:]])
        readable = json.loads(status.model_dump_json())["accounts"][0]["readable"]
        assert readable or not status.rentals
        return readable

    assert survives(look, 150, expected=())


def test_consoles_deployment_bids_and_error(providers):
    with providers.akash.console() as simulator:
        console = Console(simulator.url, simulator.api_key)

        def deploy():
            with suppress(RemoteError):
                console.close("404")
            dseq = console.create(json.dumps(SDL), Decimal(5))
            assert dseq.isdecimal()
            console.runtime_limit(dseq)
            bids = console.bids(dseq)
            for bid in bids:
                assert bid.usd_per_block > 0
                console.lease(bid)
            return bids

        assert survives(deploy, 200)


@pytest.mark.parametrize(("amount", "denom"), [("-1", "uact"), ("0", "uact"), ("1", "uakt")])
def test_a_bid_without_a_believable_price_is_above_any_ceiling(amount, denom):
    id_ = {"dseq": "1", "gseq": 1, "oseq": 1, "provider": "akash1"}
    bid = Bid(id=id_, state="open", price={"amount": amount, "denom": denom})
    assert bid.usd_per_block == Decimal("Infinity")


KEY = ec.derive_private_key(7, ec.SECP256K1())
PUBLIC_KEY = KEY.public_key().public_bytes(
    serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
)


def sign(digest):
    return utils.decode_dss_signature(KEY.sign(digest, ec.ECDSA(utils.Prehashed(hashes.SHA256()))))


@pytest.fixture
def account(providers):
    """Provides an owner who has granted everything to KEY."""
    account = build_config(providers.settings()).account("agents")
    address = Grantee(account, PUBLIC_KEY).address
    providers.grant(address)
    providers.akash.set_wallet(10**6, "uakt")
    providers.akash.grant_fees(address, 10**6, expires_in=3600)
    return account


def test_grants(account):
    def read():
        granted = Grantee(account, PUBLIC_KEY).grants()
        for finding in grants.findings("agents", account, granted, Decimal(1), 1, utcnow()):
            finding.model_dump_json()
        return granted.close and granted.deposit and granted.fees

    assert survives(read)


def test_a_simulation_a_broadcast_and_its_result(providers, account):
    intents = [Intent(dseq=providers.akash.deploy(age_blocks=9))]

    def draft():
        return Grantee(account, PUBLIC_KEY).draft("agents", intents, Decimal(2), sign).transaction

    transaction = survives(draft)
    assert survives(lambda: Grantee(account, PUBLIC_KEY).broadcast(transaction), 50) is None
    time.sleep(12)
    assert survives(lambda: Grantee(account, PUBLIC_KEY).outcome(transaction)).result == "succeeded"


def runpod(providers):
    return RunPod(Client(providers.runpod.endpoint, READ_KEY))


def test_runpods_billing_history(providers):
    pod, now = providers.runpod.create_pod(age_seconds=3 * 3600), utcnow()

    def total():
        bill = runpod(providers).bill(daily.midnight(now), now)
        day = daily.with_bill(daily.today(None, now), bill, now)
        assert Day.model_validate_json(day.model_dump_json()).total_usd >= 0
        return day.total_usd and runpod(providers).remembers(pod)

    assert survives(total)


def test_runpods_catalogue(providers):
    asked = QuoteRequest(
        account="render", work={"frames": 1}, signature=1, gpu="gpu", fallback_seconds_per_unit=1
    )

    def quote():
        prices = runpod(providers).prices("secure").values()
        return [estimates.arithmetic(estimates.estimate(asked, (), price)) for price in prices]

    assert survives(quote)


def test_a_price_that_is_not_positive_is_no_price(providers):
    gpus = [{"id": str(usd), "price": {"secure": usd}} for usd in (-1, 0, None, 2)]
    providers.runpod.faults.append(Fault("catalog", Response(200, {"gpus": gpus})))
    assert runpod(providers).prices("secure") == {"2": 2}


def test_vasts_offers_charges_and_writes(providers):
    providers.vast.add_offer(), providers.vast.create(age_seconds=9000)
    spec = {"image": "i", "gpu": "RTX 4090", "disk_gb": 9, "max_usd_per_hour": 1}

    def rent():
        client = VastClient(providers.vast.url, lambda: "vast_write_key")
        rented = VastWriter(client).create(VastLaunch(**spec, interruptible=True), {MARKER: "a"})
        VastWriter(client).stop([rented])
        return rented.isdecimal() and Vast(client).running_totals(utcnow())[0]

    assert survives(rent, expected=(RemoteError, LaunchFailed))


def test_a_hooks_answer():
    with Backend() as hook:
        hook.reply |= {"files": 2, "files_expected": 2, "error": "none"}

        def ask():
            answer = hooks.ask(hook.url, HOOK_SECRET, "snapshot.poll", {"attempt": "a1"}, 5)
            assert answer.attempt == "a1"
            assert all(
                t.isprintable() and len(t) <= 300 for t in (answer.reference, answer.error) if t
            )
            return answer.state

        assert survives(ask) == "done"


SDL = {
    "services": {"web": {"env": ["A=1"]}},
    "profiles": {"placement": {"dcloud": {}}},
    "deployment": {"web": {"dcloud": {"count": 1}}},
}


@example(json.dumps(SDL))
@given(st.one_of(mangled(SDL).map(json.dumps), st.text(max_size=30)))
def test_a_sound_sdl_is_prepared_and_any_other_is_prepared_or_refused(text):
    try:
        prepared = sdl.prepare(text, "job", {"A": "2"})
    except BadInput:
        assert text != json.dumps(SDL)
    else:
        assert "leaseguard-job" in prepared


@given(st.integers(1, 3650 * 86400))
def test_durations_survive_being_stored(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


@given(st.decimals(-(10**12), 10**12, places=6))
def test_dollars_survive_being_written(amount):
    text = format_usd(amount)
    assert (Decimal(text), "E" in text, len(text.partition(".")[2]) >= 2) == (amount, False, True)
