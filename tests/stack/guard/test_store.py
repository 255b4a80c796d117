"""The store, on MiniStack's DynamoDB and on the in-memory one that other tests use."""

import base64
import json
import zlib
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.session import get_session

from leaseguard.model.errors import Conflict
from leaseguard.model.event import Event
from leaseguard.model.record import Cursor, FeedEntry, Outbox
from leaseguard.model.rental import RentalRecord
from leaseguard.store import layout
from leaseguard.store.table import Table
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


def page_of(record, **more):
    item = layout.to_item(record)
    item["data"] = {"B": base64.b64encode(item["data"]["B"]).decode()}
    return json.dumps({"Items": [item], "Count": 1, **more}).encode()


def answer(body, status=200, sent=None):
    checksum = {"x-amz-crc32": str(zlib.crc32(sent or body))}
    return AWSResponse("", status, checksum, SimpleNamespace(stream=lambda: [body]))


THROTTLED = b'{"__type": "com.amazon.coral.availability#ThrottlingException"}'
LAST_PAGE = page_of(rental("a", "2"))


@pytest.mark.parametrize(
    "mishap",
    [
        answer(THROTTLED, 400),
        answer(b"<html>Bad gateway</html>", 502),
        answer(b"", 500),
        answer(LAST_PAGE[:-40], sent=LAST_PAGE),
        answer(page_of(rental("a", "3")), sent=LAST_PAGE),
    ],
    ids=["throttled", "a proxy's page", "empty", "cut short", "changed"],
)
def test_a_page_that_fails_on_its_way_is_read_again(mishap, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    config = Config(retries={"mode": "standard"})
    client = get_session().create_client(
        "dynamodb", "us-east-1", endpoint_url="http://127.0.0.1:9", config=config
    )
    place = layout.key_of(rental("a", "1"))
    answers = [answer(page_of(rental("a", "1"), LastEvaluatedKey=place)), mishap, answer(LAST_PAGE)]
    starts = []

    def send(request, **_):
        starts.append(json.loads(request.body).get("ExclusiveStartKey"))
        return answers.pop(0)

    client.meta.events.register("before-send", send)
    found = Table(client, "table").indexed(RentalRecord, "rentals", "a")
    assert list(found) == [rental("a", "1").stored(), rental("a", "2").stored()]
    assert starts == [None, place, place]
