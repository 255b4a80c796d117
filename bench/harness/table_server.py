"""The harness's table, workflows and Lambda queue over HTTP, metered as DynamoDB bills."""

import json
import operator
from base64 import b64decode, b64encode
from collections import Counter
from math import ceil

from botocore import xform_name
from botocore.exceptions import ClientError

from leaseguard.services import aws
from leaseguard_local.simulators.server import Response, Simulator

PAGE_BYTES = 1 << 20


def to_wire(value):
    """A large item's data is binary, which travels as base64 and is billed as bytes."""
    return json.dumps(value, default=lambda data: b64encode(data).decode())


def from_wire(text):
    def decode(value):
        return {"B": b64decode(value["B"])} if value.keys() == {"B"} else value

    return json.loads(text, object_hook=decode)


def size_of(item):
    return sum(len(name) + len(*value.values()) for name, value in (item or {}).items())


def read_units(size, call):
    return max(ceil(size / 4096), 1) * (1 if call.get("ConsistentRead") else 0.5)


def write_units(*items):
    return max(ceil(max(map(size_of, items)) / 1024), 1)


def index_units(old, new):
    """Counts a move in the index as a delete and a put."""
    indexed = [item for item in (old, new) if item and "shelf" in item]
    if len(indexed) == 2 and all(old[key] == new[key] for key in ("shelf", "place")):
        return write_units(old, new)
    return sum(map(write_units, indexed))


class TableServer(Simulator):
    def __init__(self, table):
        super().__init__()
        self.used = Counter()
        self.handed_on = []  # Functions have sent these events to themselves.
        self._table = table

    def answer(self, request):
        self.requests.clear()
        if request.path.endswith("/invocations"):
            self.handed_on.append(json.loads(request.body))
            return Response(202)
        service, operation = request.headers["x-amz-target"].split(".")
        call, method = from_wire(request.body), xform_name(operation)
        try:
            if service == "AWSStepFunctions":
                return Response(200, getattr(aws.client("stepfunctions"), method)(**call))
            return Response(200, to_wire(getattr(self, f"_{method}")(call) or {}).encode())
        except ClientError as error:
            return Response(400, error.response | {"__type": error.response["Error"]["Code"]})

    def _get_item(self, call):
        answer = self._table.get_item(**call)
        self._count_read([answer["Item"]] if "Item" in answer else [], call)
        return answer

    def _batch_get_item(self, call):
        answer = self._table.batch_get_item(**call)
        ((name, wanted),) = call["RequestItems"].items()
        found = answer["Responses"][name]
        for item in found:
            self._count_read([item], wanted)
        self.used["read units"] += (len(wanted["Keys"]) - len(found)) * read_units(0, wanted)
        return answer

    def _query(self, call):
        keys = ("pk", "sk", "shelf", "place") if "IndexName" in call else ("pk", "sk")
        after = call.pop("ExclusiveStartKey", {}).get(keys[-1], {"S": ""})["S"]
        pages = self._table.get_paginator("query").paginate(**call)
        items, size, more = [], 0, {}
        is_next = operator.gt if call.get("ScanIndexForward", True) else operator.lt
        found = (item for page in pages for item in page["Items"])
        for item in (each for each in found if not after or is_next(each[keys[-1]]["S"], after)):
            items.append(item)
            size += size_of(item)
            if size >= PAGE_BYTES or len(items) == call.get("Limit"):
                more = {"LastEvaluatedKey": {key: item[key] for key in keys}}
                break
        self._count_read(items, call)
        return {"Items": items} | more

    def _put_item(self, call):
        self._count_write("Put", call, times=1)
        self._table.put_item(**call)

    def _transact_write_items(self, call):
        for action in call["TransactItems"]:
            self._count_write(*next(iter(action.items())), times=2)
        self._table.transact_write_items(**call)

    def _count_read(self, items, call):
        size = sum(map(size_of, items))
        self.used.update({"reads": 1, "items read": len(items), "bytes read": size})
        self.used["read units"] += read_units(size, call)

    def _count_write(self, kind, action, times):
        new = action.get("Item")
        key = {name: (new or action["Key"])[name] for name in ("pk", "sk")}
        old = self._table.get_item(TableName=action["TableName"], Key=key).get("Item")
        self.used["write units"] += times * write_units(old, new)
        if kind != "ConditionCheck":
            self.used.update({"items written": 1, "index write units": index_units(old, new)})
