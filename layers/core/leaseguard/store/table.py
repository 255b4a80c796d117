"""Typed reads, and transactions that fail when anything in them changed after it was read."""

import base64
import itertools
import json
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from botocore.exceptions import ClientError

from leaseguard.model.errors import Conflict, Damaged
from leaseguard.model.event import Event
from leaseguard.model.record import Outbox, Record
from leaseguard.store import layout
from leaseguard.store.layout import Item, Part

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

R = TypeVar("R", bound=Record)

MOST_RECORDS_A_COMMIT = 90  # DynamoDB allows 100 actions, and events and checks need the rest.
EVENTS_AN_OUTBOX = 90  # This limit lets one transaction number a whole outbox.
_LOST_RACE = {"ConditionalCheckFailed", "TransactionConflict"}
_LAST = "~~"  # This sorts after every character that a key may have.
_order = itertools.count()


class Loaded(list[R], Generic[R]):
    """Records, and the names of any that cannot be opened, so that one hides no others."""

    def __init__(self, kind: type[R], items: Iterable[Item]) -> None:
        super().__init__()
        self.damaged: list[str] = []
        for item in items:
            try:
                self.append(layout.from_item(kind, item))
            except Damaged:
                self.damaged.append(layout.name_of(item))


class Table:
    def __init__(self, client: "DynamoDBClient", name: str) -> None:
        self._client = client
        self._name = name
        client.meta.events.register("before-parse.dynamodb.Query", _take_items, "take-items")

    def get(self, kind: type[R], *key: Part) -> R | None:
        answer = self._client.get_item(
            TableName=self._name, Key=layout.key(kind, key), ConsistentRead=True
        )
        return layout.from_item(kind, answer["Item"]) if "Item" in answer else None

    def get_many(self, kind: type[R], keys: Iterable[tuple[Part, ...]]) -> Loaded[R]:
        return Loaded(kind, self._batches([layout.key(kind, key) for key in sorted(set(keys))]))

    def under(
        self, kind: type[R], *prefix: Part, after: Part | None = None, limit: int | None = None
    ) -> Loaded[R]:
        """Returns the records whose key starts with `prefix`, in key order, as they are now."""
        partition, sort = layout.split_key(kind, prefix)
        start = sort if after is None else f"{sort}{layout.join(after)}~"
        items = self._query(
            ("pk", partition), ("sk", start, sort + _LAST), limit, ConsistentRead=True
        )
        return Loaded(kind, items)

    def indexed(
        self, kind: type[R], index: str, *prefix: Part, after: str = "", limit: int | None = None
    ) -> Loaded[R]:
        """Returns an index's records. The index may lag, but a commit of a stale record fails."""
        place = layout.join(*prefix)
        start = f"{after}~" if after else place or "#"
        items = self._query(
            ("shelf", index), ("place", start, place + _LAST), limit, IndexName="shelves"
        )
        return Loaded(kind, items)

    def latest(self, kind: type[R], index: str, *, before: str = "", limit: int) -> Loaded[R]:
        """Returns an index's records from its end backwards."""
        end = before.removesuffix("#") or _LAST
        items = self._query(
            ("shelf", index),
            ("place", "#", end),
            limit,
            IndexName="shelves",
            ScanIndexForward=False,
        )
        return Loaded(kind, items)

    @staticmethod
    def place_of(record: Record) -> str:
        """Returns the value to pass as `after` to go on from this record."""
        return layout.place_of(record)

    def save(self, record: R) -> R:
        """Commits one record, and returns it as it is now stored."""
        self.commit([record])
        return record.stored()

    def scan(self) -> Iterator[Item]:
        """Returns every item, unopened. No Lambda function's role allows a scan."""
        pages = self._client.get_paginator("scan").paginate(
            TableName=self._name, ConsistentRead=True
        )
        return (item for page in pages for item in page["Items"])

    def overwrite(self, record: Record) -> None:
        """Writes the record over whatever is there, even an item that cannot be opened."""
        self._client.put_item(TableName=self._name, Item=layout.to_item(record))

    def announce(self, event: Event) -> None:
        """Stores the event of a change that is not itself stored in the table."""
        self.commit(list(_outboxes([event])))

    def commit(
        self,
        put: Sequence[Record] = (),
        *,
        delete: Sequence[Record] = (),
        unchanged: Sequence[Record] = (),
    ) -> None:
        """Writes all or nothing, with the records' unsaved events.

        Raises Conflict if any of the records changed after it was read.
        """
        events = [event for record in (*put, *delete) for event in record.unsaved]
        actions: list[Any] = [
            *({"Put": self._if_unchanged(r, Item=layout.to_item(r))} for r in put),
            *({"Delete": self._if_unchanged(r, Key=layout.key_of(r))} for r in delete),
            *({"ConditionCheck": self._if_unchanged(r, Key=layout.key_of(r))} for r in unchanged),
            *({"Put": self._if_unchanged(r, Item=layout.to_item(r))} for r in _outboxes(events)),
        ]
        try:
            if len(actions) == 1 and put:
                # A plain put costs half as much as a transaction.
                self._client.put_item(**actions[0]["Put"])
            elif put or delete:
                self._client.transact_write_items(TransactItems=actions)
        except ClientError as error:
            codes = {reason.get("Code") for reason in error.response.get("CancellationReasons", [])}
            codes.add(error.response["Error"]["Code"].removesuffix("Exception"))
            if codes & _LOST_RACE:
                raise Conflict("a record changed meanwhile; try again") from None
            raise

    def _if_unchanged(self, record: Record, **action: Item) -> dict[str, Any]:
        condition: dict[str, Any] = {"ConditionExpression": "attribute_not_exists(pk)"}
        if record.revision:
            condition = {
                "ConditionExpression": "revision = :revision",
                "ExpressionAttributeValues": {":revision": {"N": str(record.revision)}},
            }
        return {"TableName": self._name, **condition, **action}

    def _query(
        self,
        partition: tuple[str, str],
        sort: tuple[str, str, str],
        limit: int | None,
        **options: Any,
    ) -> Iterator[Item]:
        sort_name, start, end = sort
        pages = self._client.get_paginator("query").paginate(
            TableName=self._name,
            KeyConditionExpression=f"{partition[0]} = :in AND {sort_name} BETWEEN :start AND :end",
            ExpressionAttributeValues={
                ":in": {"S": partition[1]},
                ":start": {"S": start},
                ":end": {"S": end},
            },
            PaginationConfig={"PageSize": limit} if limit else {},
            **options,
        )
        return itertools.islice((item for page in pages for item in page["Items"]), limit)

    def _batches(self, keys: list[Item]) -> Iterator[Item]:
        while keys:
            wanted: Any = {self._name: {"Keys": keys[:100], "ConsistentRead": True}}
            answer: Any = self._client.batch_get_item(RequestItems=wanted)
            yield from answer["Responses"].get(self._name, [])
            left = answer.get("UnprocessedKeys", {}).get(self._name, {}).get("Keys", [])
            keys = left + keys[100:]


def _take_items(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Keeps a page's items from botocore, whose walk through each takes a third of a pass."""
    try:
        page = json.loads(response_dict["body"])
        items = page.pop("Items")
        for item in items:
            if "B" in item.get("data", ()):
                item["data"]["B"] = base64.b64decode(item["data"]["B"])
    except (KeyError, ValueError):
        return  # botocore reports an error, and retries an answer that was damaged on its way.
    response_dict["body"] = json.dumps(page).encode()
    customized_response_dict["Items"] = items


def _outboxes(events: list[Event]) -> Iterator[Outbox]:
    # Outboxes are ordered by time, since every writer would fight over a shared counter.
    for start in range(0, len(events), EVENTS_AN_OUTBOX):
        name = f"{time.time_ns():020}-{next(_order):09}-{secrets.token_hex(4)}"
        yield Outbox(id=name, events=tuple(events[start : start + EVENTS_AN_OUTBOX]))
