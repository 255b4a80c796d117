"""How long things take on AWS. These are assumptions: nothing here was timed on AWS."""

FULL_CORE_MEGABYTES = 1769  # Lambda gives CPU in proportion to memory
COLD_START_SECONDS = 1.5

_SECONDS = {"GetItem": 0.005, "PutItem": 0.01, "Query": 0.01, "BatchGetItem": 0.015}
_OTHER_SECONDS = 0.03  # a transaction, S3, SSM, KMS, SNS, Step Functions
SECONDS_A_MEGABYTE = 0.05  # read from the table


def call_seconds(operation):
    return _SECONDS.get(operation, _OTHER_SECONDS)


def setting(template, function, name):
    own = template["Resources"][function]["Properties"]
    return own.get(name) or template["Globals"]["Function"][name]


def slowdown(template, function):
    """Seconds on Lambda for each second of CPU here."""
    return max(FULL_CORE_MEGABYTES / setting(template, function, "MemorySize"), 1)


def period_seconds(template, function):
    (event,) = template["Resources"][function]["Properties"]["Events"].values()
    return 60 * int(event["Properties"]["ScheduleExpression"].removeprefix("rate(").split()[0])
