"""The store, on MiniStack's DynamoDB and on the in-memory one that other tests use."""

import pytest

from leaseguard.model.errors import Conflict
from leaseguard.model.event import Event
from leaseguard.model.record import Cursor, FeedEntry, Outbox
from leaseguard.model.rental import RentalRecord
from tests.harness.world import START, new_world

EVENT = Event(type="test", at=START, message="it happened")


@pytest.fixture(params=["in memory", "MiniStack"])
def table(request, deployment):
    with new_world(deployment, in_memory=request.param == "in memory"):
        yield deployment.stack.guard.table


def rental(account, id_, **fields):
    return RentalRecord(account=account, id=id_, known_since=START, **fields)


def test_a_write_from_a_stale_read_fails_whole_and_takes_its_events_along(table):
    read = table.save(Cursor(name="a"))
    table.save(read.replace(number=1))
    events = len(table.under(Outbox))
    for stale in (
        {"put": [read]},
        {"delete": [read]},
        {"unchanged": [read]},
        {"put": [Cursor(name="a")]},
    ):
        bystander = Cursor(name="b").with_unsaved(EVENT)
        with pytest.raises(Conflict):
            table.commit(**stale | {"put": [bystander, *stale.get("put", [])]})
    assert [(each.name, each.number) for each in table.under(Cursor)] == [("a", 1)]
    assert len(table.under(Outbox)) == events


def test_a_shelf_holds_one_accounts_open_records_only(table):
    table.commit([rental("a", "1"), rental("a", "10"), rental("a-b", "2"), rental("ab", "3")])
    table.save(table.get(RentalRecord, "a", "1").replace(ended_at=START))
    assert [each.id for each in table.indexed(RentalRecord, "rentals", "a")] == ["10"]
    assert len(table.get_many(RentalRecord, [("a", str(n)) for n in range(250)])) == 2


def test_numbers_sort_as_numbers(table):
    table.commit([FeedEntry(number=number, event=EVENT) for number in (100, 9, 10, 11)])
    assert [each.number for each in table.under(FeedEntry, after=9, limit=2)] == [10, 11]
