"""The config's limits, and the brake on an account too large for the stack's tests."""

from datetime import UTC, datetime

import pytest

from leaseguard.model.account import Inventory, Known
from leaseguard.model.controls import Brake
from leaseguard.model.errors import BadInput
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import DAY, WALL_CLOCK
from leaseguard.policies.rules import brakes, leaks
from leaseguard.rentals.rules import drift_findings
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.config_file import build_config
from tests.rules import story

NOW = datetime(2027, 1, 12, tzinfo=UTC)


def config(accounts):
    each = {"provider": "runpod", "write_key": "env:WRITE", "orphans": "close"}
    return build_config(
        {"accounts": {f"a{n}": each | {"key": f"env:KEY{n}"} for n in range(accounts)}}
    )


def test_a_stack_takes_20_accounts_and_no_more():
    assert len(config(20).accounts) == 20
    with pytest.raises(BadInput, match=r"accounts: .*20"):
        config(21)


@pytest.mark.parametrize(("left_out", "is_set"), [(10, False), (11, True), (3000, True)])
def test_the_brake_at_3000_rentals(left_out, is_set):
    ids = [f"pod{n}" for n in range(3000)]
    pods = (story.rental(id_, "pod", state="billing") for id_ in ids)
    records = {
        pod.id: RentalRecord(account="a0", id=pod.id, known_since=NOW - DAY, seen=pod)
        for pod in pods
    }
    inventory = Inventory(account="a0", as_of=NOW, rentals=frozenset(ids[left_out:]))
    known = Known("a0", rentals=records, inventory=inventory)
    drift = Drift(config(1).account("a0"), known, WALL_CLOCK, NOW)
    closable = leaks.closable(drift_findings.findings(drift), drift)
    brake = brakes.for_leaks(Brake(account="a0"), closable, drift)
    assert (len(closable), brake.since is not None) == (left_out, is_set)
