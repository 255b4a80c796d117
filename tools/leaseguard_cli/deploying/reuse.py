"""`stack reuse`: find what a lost stack left behind, and give the deploy that goes on with it."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer
from botocore.exceptions import ClientError

from leaseguard.admin import recovery
from leaseguard.model.errors import BadInput, NotFound, Refused
from leaseguard.model.values import say_some
from leaseguard.services import aws
from leaseguard.services.snapshot_store import SnapshotStore
from leaseguard.store.table import Table
from leaseguard_cli.deploying.stack import DEFAULT, find_stack
from leaseguard_cli.options import Json, StackName
from leaseguard_cli.terminal import err, print_json, show

Part = Annotated[str | None, typer.Option(help="If it cannot be found by the stack's name.")]


def reuse(
    stack: StackName = DEFAULT,
    table: Part = None,
    bucket: Part = None,
    key: Part = None,
    api: Part = None,
    json: Json = False,
) -> None:
    """Find the table, bucket, key and API of a lost stack, and print how to deploy over them."""
    in_use = _in_use(stack, has_table=table is not None)
    table = table or _choose("table", _tables(stack), in_use)
    bucket = bucket or _choose("bucket", _buckets(stack), in_use)
    if not (table and bucket):
        missing = "bucket" if table else "table"
        raise NotFound(
            f"stack {stack} has left no {missing} in this region; check --stack and "
            f"AWS_DEFAULT_REGION, or name it with --{missing}"
        )
    key = key or _choose("key", _keys(stack), in_use)
    api = api or _choose("api", _apis(stack), in_use)

    aws.client("s3").head_bucket(Bucket=bucket)
    parameters = {
        "ExistingTable": table,
        "ExistingTableStream": _prepare(table, bucket),
        "ExistingBucket": bucket,
    }
    if key:
        arn = aws.client("kms").describe_key(KeyId=key)["KeyMetadata"]["Arn"]
        parameters |= {"AkashSigner": "true", "ExistingKey": arn}
    if api:
        parameters["ExistingApi"] = api

    if json:
        print_json(parameters)
        return
    if not api:
        show("The API is gone, so its address changes, and running agents cannot reach it.", to=err)
    show("From the checkout, run this, and keep the answers that it offers:", to=err)
    overrides = shlex.join(f"{name}={value}" for name, value in parameters.items())
    print(
        f"sam build && sam deploy --guided --stack-name {stack} --parameter-overrides {overrides}"
    )


def _in_use(stack: str, *, has_table: bool) -> list[str]:
    """Returns the new, empty parts of a stack that was deployed again, so that they are skipped."""
    try:
        found = find_stack(stack)
    except NotFound:
        return []
    if not (table := found.parameters.get("ExistingTable")):
        return list(found.guard.environment.values())
    if not has_table:
        raise Refused(
            f"stack {stack} already goes on with table {table}; name another with --table"
        )
    return []


def _choose(what: str, found: Iterator[str], in_use: list[str]) -> str | None:
    names = sorted(found)
    left = [name for name in names if not any(name in each for each in in_use)] or names
    if len(left) > 1:
        raise BadInput(f"--{what}: there are several, so name one of {', '.join(left)}")
    return left[0] if left else None


def _listed(service: str, operation: str, field: str) -> Iterator[Any]:
    pages = aws.client(service).get_paginator(operation).paginate()
    return (each for page in pages for each in page.get(field, []))


def _tables(stack: str) -> Iterator[str]:
    names = _listed("dynamodb", "list_tables", "TableNames")
    return (name for name in names if name.lower().startswith(f"{stack}-table-".lower()))


def _buckets(stack: str) -> Iterator[str]:
    names = (each["Name"] for each in _listed("s3", "list_buckets", "Buckets"))
    return (name for name in names if name.startswith(f"{stack}-bucket-".lower()))


def _keys(stack: str) -> Iterator[str]:
    for each in _listed("kms", "list_keys", "Keys"):
        with suppress(ClientError):  # The policy of an unrelated key may deny this call.
            key = aws.client("kms").describe_key(KeyId=each["KeyId"])["KeyMetadata"]
            if key.get("Description", "").startswith(f"Signs for {stack} on Akash"):
                yield key["Arn"]


def _apis(stack: str) -> Iterator[str]:
    apis = _listed("apigatewayv2", "get_apis", "Items")
    return (api["ApiId"] for api in apis if api["Name"] == stack)


def _prepare(name: str, bucket: str) -> str:
    """Turns on the stream and backups, which a restored table lacks. Returns the stream's ARN."""
    dynamodb = aws.client("dynamodb")
    table = dynamodb.describe_table(TableName=name)["Table"]
    if table["TableStatus"] == "CREATING":
        raise Refused(f"AWS is still restoring table {name}; run this again when it is active")
    if "shelves" not in [index["IndexName"] for index in table.get("GlobalSecondaryIndexes", [])]:
        raise BadInput(f"table {name} lacks the index `shelves`; restore it again with its indexes")

    if as_of := table.get("RestoreSummary", {}).get("RestoreDateTime"):
        records = recovery.opened(Table(dynamodb, name))
        if later := recovery.too_early(SnapshotStore(bucket), records, {}, as_of):
            raise Refused(
                f"table {name} is older than the newest snapshots of {say_some(list(later))}, "
                "which would be removed; use a later backup, or `leaseguard stack restore`"
            )

    if not table.get("StreamSpecification", {}).get("StreamEnabled"):
        stream = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
        table = dynamodb.update_table(TableName=name, StreamSpecification=stream)[
            "TableDescription"
        ]
    backups = {"PointInTimeRecoveryEnabled": True}
    dynamodb.update_continuous_backups(TableName=name, PointInTimeRecoverySpecification=backups)
    return str(table["LatestStreamArn"])
