"""Assumed latencies on AWS. Nothing here was timed on AWS."""

from contextlib import contextmanager
from unittest import mock

FULL_CORE_MEGABYTES = 1769  # Lambda gives CPU in proportion to memory.
COLD_START_SECONDS = 1.5

_SECONDS = {"GetItem": 0.005, "PutItem": 0.01, "Query": 0.01, "BatchGetItem": 0.015}
_OTHER_SECONDS = 0.03  # This covers a transaction, S3, SSM, KMS, SNS and Step Functions.
SECONDS_A_MEGABYTE = 0.05  # This applies to data that is read from the table.


def call_seconds(operation):
    return _SECONDS.get(operation, _OTHER_SECONDS)


def pace(template, provider_seconds, function):
    seconds = _SECONDS | {"other": _OTHER_SECONDS, "provider": provider_seconds}
    return {"slowdown": slowdown(template, function), "seconds": seconds}


def setting(template, function, name):
    own = template["Resources"][function]["Properties"]
    value = own.get(name) or template["Globals"]["Function"][name]
    is_parameter = isinstance(value, dict) and "Ref" in value
    return template["Parameters"][value["Ref"]]["Default"] if is_parameter else value


@contextmanager
def parameters(template, **values):
    """Overrides parameters for calculations only. The deployed stack does not change."""
    changed = {name: {"Default": value} for name, value in values.items()}
    with mock.patch.dict(template["Parameters"], changed):
        yield


def slowdown(template, function):
    """Returns the seconds on Lambda for each second of CPU here."""
    return max(FULL_CORE_MEGABYTES / setting(template, function, "MemorySize"), 1)


def period_seconds(template, function):
    (event,) = template["Resources"][function]["Properties"]["Events"].values()
    return 60 * int(event["Properties"]["ScheduleExpression"].removeprefix("rate(").split()[0])
