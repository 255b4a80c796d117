"""What the guard relies on from every provider, each against its own simulator."""

import time
from contextlib import contextmanager
from decimal import Decimal
from types import SimpleNamespace

import pytest

from leaseguard.model.account import Reading
from leaseguard.model.errors import RemoteError
from leaseguard.model.provider import ACCOUNTS
from leaseguard.model.rental import RentalRecord, rate_usd_per_hour
from leaseguard.model.times import utcnow
from leaseguard.passes.check import NoStack
from leaseguard.providers import registry
from leaseguard.providers.protocol import CloseBatch, HourlyBills, Restarts, RunningBills
from leaseguard.runtime.config_file import build_config
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.timeline import virtual_time
from tests.harness.world import START
from tests.providers import awkward

SECRET = "hunter2-hunter2"


@contextmanager
def on_runpod():
    with simulated() as all_:
        yield SimpleNamespace(
            settings=all_.settings()["accounts"]["render"],
            secrets=all_.secrets(),
            reads=all_.runpod,
            writes=all_.runpod,
            create=lambda: all_.runpod.create_pod(cost="3.6", env={"DB": SECRET}),
            end=all_.runpod.terminate_pod,
            is_billing=all_.runpod.is_billing,
        )


@contextmanager
def on_akash():
    with simulated() as all_, all_.akash.console() as console:
        keys = {"signer": None, "console_key": "env:KEY", "console_endpoint": console.url}
        yield SimpleNamespace(
            settings=all_.settings()["accounts"]["agents"] | keys,
            secrets={"KEY": console.api_key},
            reads=all_.akash,
            writes=console,
            create=lambda: all_.akash.deploy(deposit=10**8, price=6000),
            end=all_.akash.owner_close,
            is_billing=all_.akash.is_billing,
        )


@contextmanager
def on_vast():
    with simulated() as all_:
        yield SimpleNamespace(
            settings=all_.settings(["spot"])["accounts"]["spot"],
            secrets=all_.secrets(),
            reads=all_.vast,
            writes=all_.vast,
            create=lambda: all_.vast.create("3.6", env={"DB": SECRET}, age_seconds=100),
            end=all_.vast.destroy,
            is_billing=all_.vast.is_billing,
        )


@contextmanager
def on_awkward():
    with awkward.installed() as cloud:
        yield SimpleNamespace(
            settings=cloud.settings(),
            secrets=dict(awkward.SECRETS),
            reads=cloud,
            writes=cloud,
            create=lambda: cloud.create("3.6", env={"DB": SECRET}),
            end=cloud.end,
            is_billing=cloud.is_billing,
        )


CLOUDS = {"akash": on_akash, "runpod": on_runpod, "vast": on_vast, "awkward": on_awkward}


@pytest.fixture(params=CLOUDS)
def cloud(request):
    with virtual_time(START), CLOUDS[request.param]() as cloud:
        config = build_config({"accounts": {"it": cloud.settings}})
        access = NoStack(config, lambda reference: cloud.secrets[reference.removeprefix("env:")])
        cloud.account, cloud.reading = (
            config.account("it"),
            Reading(account="it", judged_by="try_keys"),
        )
        cloud.connect = lambda: registry.connect(cloud.account, access, cloud.reading)
        yield cloud


def records_of(view):
    return [
        RentalRecord(account="it", id=id_, known_since=utcnow(), seen=seen, seen_with=view.identity)
        for id_, seen in view.rentals.items()
    ]


def close(cloud, records):
    closing = CloseBatch(records, True, [each.id for each in records], lambda: True)
    cloud.connect().close(closing, {})
    time.sleep(cloud.account.traits.close_takes.total_seconds() + 3)


def test_every_real_provider_has_contract_tests():
    assert ACCOUNTS.keys() == CLOUDS.keys() - {"awkward"}


def test_a_look_shows_each_open_rental_at_its_price_and_none_of_its_secrets(cloud):
    ids, ended = {cloud.create(), cloud.create()}, cloud.create()
    cloud.end(ended)
    view = cloud.connect().look()
    assert view.rentals.keys() == ids
    assert abs(rate_usd_per_hour(view.rentals.values(), view.clock) - Decimal("7.2")) < Decimal(
        "0.05"
    )
    assert SECRET not in repr(view)
    assert all(id_.isdecimal() == cloud.account.traits.has_numeric_ids for id_ in ids)


def test_a_quiet_minute_changes_no_rental(cloud):
    cloud.create()
    before = cloud.connect().look()
    time.sleep(60)
    after = cloud.connect().look()
    assert (after.rentals, after.identity) == (before.rentals, before.identity)
    assert after.tick > before.tick


def test_a_direct_read_proves_an_end_and_only_an_end(cloud):
    running, ended = cloud.create(), cloud.create()
    records = records_of(cloud.connect().look())
    cloud.end(ended)
    view = cloud.connect().find(records)
    assert view.rentals[running].state == "billing"
    assert ended in view.absent or view.rentals[ended].state == "ended"


@pytest.mark.parametrize("answer", [Response(500), Response(404, {"error": "not found"})])
def test_a_failure_is_an_error_and_never_an_empty_account(cloud, answer):
    cloud.create()
    records = records_of(cloud.connect().look())
    cloud.reads.faults.append(Fault("", answer))
    for read in (cloud.connect().look, lambda: cloud.connect().find(records)):
        with pytest.raises(RemoteError):
            read()


def test_a_close_ends_only_what_it_names_and_can_be_repeated(cloud):
    ids = [cloud.create() for _ in range(3)]
    records = [each for each in records_of(cloud.connect().look()) if each.id != ids[0]]
    for _ in range(2):
        close(cloud, records)
        assert list(map(cloud.is_billing, ids)) == [True, False, False]


def test_trying_the_key_has_no_effect_and_finds_a_dead_one(cloud):
    rental = cloud.create()
    cloud.connect().try_key(cloud.reading)
    assert cloud.is_billing(rental)

    (write,) = (key for key, use in cloud.account.secrets.items() if use == "write")
    cloud.secrets[getattr(cloud.account, write).removeprefix("env:")] = "a wrong key"
    with pytest.raises(RemoteError) as refusal:
        cloud.connect().try_key(cloud.reading)
    assert refusal.value.lasting


def test_reading_needs_no_key_that_writes(cloud):
    for key in (key for key, use in cloud.account.secrets.items() if use == "write"):
        del cloud.secrets[getattr(cloud.account, key).removeprefix("env:")]
    rental, provider = cloud.create(), cloud.connect()
    provider.funds()
    assert rental in provider.look().rentals


def test_its_traits_agree_with_its_capabilities(cloud):
    provider, traits = cloud.connect(), cloud.account.traits
    assert isinstance(provider, HourlyBills) == (traits.bill == "hourly")
    assert isinstance(provider, RunningBills) == (traits.bill == "running")
    assert isinstance(provider, Restarts) == traits.can_stop
    assert not cloud.account.only_watched().can_write
