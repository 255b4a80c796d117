"""The few DynamoDB calls that the store makes, in memory: many times faster, and able to lag.

tests/stack/guard/test_store.py holds it and MiniStack's to the same cases.
"""

import threading
from collections import defaultdict
from types import SimpleNamespace

from botocore.exceptions import ClientError
from botocore.hooks import HierarchicalEmitter

_ACTIONS = {"Put": "PutItem", "Delete": "DeleteItem", "ConditionCheck": "ConditionCheckItem"}


class MemoryTable:
    def __init__(self, on_call):
        self._on_call = on_call  # (operation, parameters, the IAM actions that it needs, index)
        self.meta = SimpleNamespace(events=HierarchicalEmitter())
        self._partitions = defaultdict(dict)
        self._shelves = defaultdict(dict)
        self._frozen_shelves = None
        self._lock = threading.Lock()
        self.after_write = lambda items: None  # those that one call has put

    def freeze_index(self):
        self._frozen_shelves = {name: dict(shelf) for name, shelf in self._shelves.items()}

    def thaw_index(self):
        self._frozen_shelves = None

    def items(self):
        return [item for partition in self._partitions.values() for item in partition.values()]

    def get_item(self, **call):
        self._on_call("GetItem", call, ["GetItem"])
        return {"Item": item} if (item := self._get(call["Key"])) else {}

    def batch_get_item(self, **call):
        self._on_call("BatchGetItem", call, ["BatchGetItem"])
        ((name, wanted),) = call["RequestItems"].items()
        assert len(wanted["Keys"]) <= 100
        return {"Responses": {name: list(filter(None, map(self._get, wanted["Keys"])))}}

    def put_item(self, **call):
        self._on_call("PutItem", call, ["PutItem"])
        self._write([("Put", call)], "ConditionalCheckFailedException")

    def transact_write_items(self, **call):
        actions = [next(iter(action.items())) for action in call["TransactItems"]]
        self._on_call("TransactWriteItems", call, [_ACTIONS[kind] for kind, _ in actions])
        self._write(actions, "TransactionCanceledException")

    def get_paginator(self, _name):
        return SimpleNamespace(paginate=self._query)

    def _query(self, **call):
        self._on_call("Query", call, ["Query"], call.get("IndexName"))
        values = call["ExpressionAttributeValues"]
        name, start, end = (values[key]["S"] for key in (":in", ":start", ":end"))
        assert start <= end
        source = self._partitions
        if "IndexName" in call:
            source = self._shelves if self._frozen_shelves is None else self._frozen_shelves
        with self._lock:
            found = sorted(pair for pair in source.get(name, {}).items() if start <= pair[0] <= end)
        order = 1 if call.get("ScanIndexForward", True) else -1
        return [{"Items": [item for _, item in found[::order]]}]

    def _get(self, key):
        return self._partitions[key["pk"]["S"]].get(key["sk"]["S"])

    def _write(self, actions, refusal):
        keys = [action.get("Item") or action["Key"] for _, action in actions]
        assert len({(key["pk"]["S"], key["sk"]["S"]) for key in keys}) == len(keys) <= 100
        assert all(len(data) < 400_000 for key in keys for data in key.get("data", {}).values())
        with self._lock:
            if not all(map(_holds, (action for _, action in actions), map(self._get, keys))):
                reasons = [{"Code": "ConditionalCheckFailed"}]
                raise ClientError({"Error": {"Code": refusal}, "CancellationReasons": reasons}, "")
            for (kind, _), key in zip(actions, keys, strict=True):
                if kind != "ConditionCheck":
                    self._replace(key, key if kind == "Put" else None)
        self.after_write([action["Item"] for kind, action in actions if kind == "Put"])

    def _replace(self, key, item):
        old = self._partitions[key["pk"]["S"]].pop(key["sk"]["S"], None)
        if old and "shelf" in old:
            del self._shelves[old["shelf"]["S"]][old["place"]["S"]]
        if item:
            self._partitions[key["pk"]["S"]][key["sk"]["S"]] = item
        if item and "shelf" in item:
            self._shelves[item["shelf"]["S"]][item["place"]["S"]] = item


def _holds(action, stored):
    if "ConditionExpression" not in action:
        return True
    if action["ConditionExpression"] == "attribute_not_exists(pk)":
        return stored is None
    assert action["ConditionExpression"] == "revision = :revision"
    return bool(stored) and stored["revision"] == action["ExpressionAttributeValues"][":revision"]
