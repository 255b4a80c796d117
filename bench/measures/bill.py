"""The guard's own AWS bill for a month, from its measured usage at list prices."""

import json
import time
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from bench.harness import aws_model, fast_looks, fleet, renders
from bench.harness.lambdas import Lambdas
from bench.harness.prices import GIGABYTE, PRICES
from bench.harness.table_server import size_of
from bench.report import Row, table
from leaseguard.funds.rules import keys
from leaseguard.model import capacity
from leaseguard.model.provider import FASTEST_LOOK
from leaseguard.services import aws
from tests.harness.deployment import deployed
from tests.harness.world import DAY, MINUTE, new_world

MONTH = 30 * DAY
PROVIDER_SECONDS = 0.3
COLD_STARTS_A_DAY = 12  # This is for each scheduled function.
PLATFORM_LOG_BYTES = 300  # Lambda logs START, END and REPORT lines, unless it is told not to.
BYTES_OUT_A_CALL = 2000  # A call is a request to a provider or an API response.
SQS_POLLS_A_MINUTE = 15  # Lambda keeps five long polls of 20 s open.
STREAM_POLLS_A_SECOND = 4
ITEM_OVERHEAD_BYTES = 100
BY_TYPE = {"AWS::CloudWatch::Dashboard": "Dashboards", "AWS::KMS::Key": "KMS keys (optional)"}


class Case(NamedTuple):
    rentals: int
    has_akash: bool  # Half are then leases, which the stack's key signs for.
    has_agents: bool
    target_usd: int

    @property
    def name(self):
        if not self.has_akash:
            return f"{self.rentals:,} pods"
        return f"{self.rentals:,} rentals{', an agent in each' * self.has_agents}"


def measure(quick):
    few, many = (10, 200) if quick else (100, 10_000)
    cases = [
        Case(10, False, False, 3),
        Case(few, True, False, 5),
        Case(few, True, True, 10),
        Case(many, True, False, 30),
    ]
    with deployed() as deployment:
        a_job, months = one_job(deployment), []
        for case in cases:
            with aws_model.parameters(
                deployment.template,
                AkashSigner=json.dumps(case.has_akash),
                PassMemory=capacity.megabytes_for(case.rentals // (1 + case.has_akash)),
            ):
                month = steady_month(deployment, case, 4 if quick or case.rentals == many else 20)
            months.append(total(month, scaled(a_job, case.rentals)))
    names = [case.name for case in cases]
    for name, month, (*_, target) in zip(names, months, cases, strict=True):
        usd, dearest = cost(month), max(month, key=lambda item: month[item] * PRICES[item])
        yield Row(
            f"AWS bill for a month: {name}",
            f"${usd:.2f}, of which {dearest} ${month[dearest] * PRICES[dearest]:.2f}",
            "",
            f"${target}",
            usd <= target,
            itemise(names, months, a_job) if month is months[-1] else "",
        )


def steady_month(deployment, case, minutes):
    """Counts each scheduled function's mean run at its schedule, and the rest by the minute."""
    template, scheduled = deployment.template, deployment.stack.scheduled
    rentals, agents = case.rentals, case.has_agents
    with new_world(deployment, in_memory=True, shortcuts=False) as world:
        fleet.build(world, rentals, agents, case.has_akash)
        world.run(2 * MINUTE * agents)
        with Lambdas(world) as lambdas:
            world.passes()  # This warms the functions up.
            world.run(2 * MINUTE * agents)
            rare = [
                n for n in scheduled if aws_model.period_seconds(template, n) > minutes * MINUTE
            ]
            uses = lambdas.during(lambda: world.run(minutes * MINUTE))
            uses = [use for use in uses if use.function not in rare]
            uses += lambdas.during(lambda: list(map(world.invoke, rare)))
            parts = [standing(deployment), stored(deployment), key_tries(world, lambdas)]
            looks = month_of_looks(world, lambdas, fast_looks.pace(world, rentals))
            parts.append(scaled(looks, fast_looks.share(world, rentals, MONTH)))
    by_function = defaultdict(list)
    for use in uses:
        if use.function != "TryKeys":
            by_function[use.function].append(counted(template, use))
    for function, runs in by_function.items():
        period = aws_model.period_seconds(template, function) if function in rare else minutes * 60
        parts.append(scaled(total(*runs), MONTH / period))
    return total(*parts)


def key_tries(world, lambdas):
    """Most runs of TryKeys find nothing due, so the two kinds are counted apart."""
    template, every = world.deployment.template, keys.TRY_EVERY.total_seconds()
    world.skip(every)
    trying, idle = (
        total(*(counted(template, use) for use in lambdas.during(partial(world.invoke, "TryKeys"))))
        for _ in range(2)
    )
    runs, tries = MONTH / aws_model.period_seconds(template, "TryKeys"), MONTH / every
    return total(scaled(trying, tries), scaled(idle, runs - tries))


def month_of_looks(world, lambdas, every):
    """Returns what looks at this pace would add, in every account for a whole month."""
    watched = max(every, FASTEST_LOOK.seconds)  # The guard goes faster than a config can ask.
    looks, rounds = fast_looks.watch(world, lambdas, watched)
    each = (counted(world.deployment.template, use) for use in looks)
    used = total(rounds, scaled(total(*each), watched / every))
    return scaled(used, MONTH / fast_looks.WATCHED_FOR)


def added_by_looks(deployment, rentals, every):
    """Returns the monthly dollars for this `look_every`, and the workflow's part of them."""
    with new_world(deployment, in_memory=True, shortcuts=False) as world:
        fleet.build(world, rentals)
        with Lambdas(world) as lambdas:
            world.passes()  # This warms the functions up.
            used = month_of_looks(world, lambdas, every)
    return cost(used), cost({item: used[item] for item in used if item.startswith("Express")})


def one_job(deployment):
    """Returns the usage of one job, from registration through a stop at its cap to finish."""

    def life(world, name):
        world.call("PUT", f"/jobs/{name}-0", renders.JOB)
        renders.launch(world.runpod, [time.time() + 3 * MINUTE], name)
        world.run(4 * MINUTE)
        world.call("POST", f"/jobs/{name}-0/finish", {})
        world.run(MINUTE)

    def usage(action):
        # Jobs share these, so `steady_month` counts them.
        uses = [u for u in lambdas.during(action) if not u.is_look and u.function != "TryKeys"]
        steps = sum(len(each.history) + 1 for each in world.workflows.executions.values())
        world.workflows.executions.clear()
        workflows = {"Step Functions transitions": steps}
        return total(workflows, *(counted(deployment.template, use) for use in uses))

    with new_world(deployment, in_memory=True, shortcuts=False) as world, Lambdas(world) as lambdas:
        usage(partial(life, world, "warming"))
        idle, before = usage(partial(world.run, 5 * MINUTE)), stored(deployment)
        busy = usage(partial(life, world, "counted"))
        return total(busy, stored(deployment)) - total(idle, before)


def seconds_on_lambda(template, use):
    """Returns one invocation's duration, assuming that its calls are sequential."""
    seconds = use.cpu * aws_model.slowdown(template, use.function)
    seconds += sum(aws_model.call_seconds(operation) for _, operation, _ in use.aws)
    seconds += use.table["bytes read"] / 1e6 * aws_model.SECONDS_A_MEGABYTE
    return seconds + len(use.http) * PROVIDER_SECONDS


def counted(template, use):
    seconds = seconds_on_lambda(template, use)
    logging = aws_model.setting(template, use.function, "LoggingConfig")
    platform_bytes = 0 if logging.get("SystemLogLevel") == "WARN" else PLATFORM_LOG_BYTES
    through_gateway = use.function == "Api"
    used = {
        "Lambda GB-seconds": seconds * gigabytes(template, use.function),
        "Lambda requests": 1,
        "API Gateway requests": through_gateway,
        "SQS requests": 2 * (use.function == "PostChats"),
        "GB of logs, taken in and kept": (use.log_bytes + platform_bytes) / GIGABYTE,
        "GB sent out": (len(use.http) + through_gateway) * BYTES_OUT_A_CALL / GIGABYTE,
    }
    units = ("read units", "write units", "index write units")
    calls = Counter(item for call in use.aws for item in items_of(*call[:2]))
    return total(used, calls, {f"DynamoDB {name}": use.table[name] for name in units})


def items_of(service, operation):
    if service == "s3":
        return ["S3 reads" if operation.startswith(("Get", "Head")) else "S3 writes and lists"]
    return {
        "ssm": ["SSM standard reads, free", "KMS decryptions, for SSM"],
        "kms": ["KMS signing key calls"],
        "sns": ["SNS messages, each an e-mail" if operation == "Publish" else "SNS listings"],
        "dynamodb": [],  # DynamoDB is billed by the unit.
        "lambda": [],  # The invocation counts itself.
        "stepfunctions": [],  # These are billed by the transition or by the round.
    }[service]


def standing(deployment):
    """Returns the fixed cost of the template's resources."""
    template, used = deployment.template, Counter()
    resources = [each for each in template["Resources"].values() if is_made(template, each)]
    used.update(BY_TYPE[each["Type"]] for each in resources if each["Type"] in BY_TYPE)
    properties = [each.get("Properties", {}) for each in resources]
    for alarm in (each for each in properties if "AlarmActions" in each):
        used["Alarm metrics"] += sum("Expression" not in m for m in alarm.get("Metrics", [alarm]))
    for source in (json.dumps(p["EventSourceArn"]) for p in properties if "EventSourceArn" in p):
        if "StreamArn" in source:
            used["DynamoDB stream polls, free to Lambda"] += MONTH * STREAM_POLLS_A_SECOND
        else:
            used["SQS requests"] += MONTH / MINUTE * SQS_POLLS_A_MINUTE
    cold_seconds = MONTH / DAY * COLD_STARTS_A_DAY * aws_model.COLD_START_SECONDS
    for function in deployment.stack.scheduled:
        used["Scheduler invocations"] += MONTH / aws_model.period_seconds(template, function)
        used["Lambda GB-seconds"] += cold_seconds * gigabytes(template, function)
    return used


def is_made(template, resource):
    if "Condition" not in resource:
        return True

    def value(term):
        if not isinstance(term, dict):
            return term
        ((function, argument),) = term.items()
        if function == "Ref":
            return template["Parameters"][argument]["Default"]
        if function == "Condition":
            return value(template["Conditions"][argument])
        terms = [value(each) for each in argument]
        return {"Fn::Equals": terms[0] == terms[-1], "Fn::And": all(terms)}[function]

    return value({"Condition": resource["Condition"]})


def stored(deployment):
    sizes = [(size_of(i) + ITEM_OVERHEAD_BYTES, "shelf" in i) for i in deployment.table.items()]
    objects = aws.client("s3").list_objects_v2(Bucket=deployment.stack.resources["Bucket"])
    return {
        "DynamoDB GB stored": sum(size * (1 + indexed) for size, indexed in sizes) / GIGABYTE,
        "DynamoDB GB backed up": sum(size for size, _ in sizes) / GIGABYTE,
        "S3 GB stored": sum(each["Size"] for each in objects.get("Contents", [])) / GIGABYTE,
    }


def gigabytes(template, function):
    return aws_model.setting(template, function, "MemorySize") / 1024


def total(*parts):
    return sum(map(Counter, parts), Counter())


def scaled(used, times):
    return {item: amount * times for item, amount in used.items()}


def cost(used):
    return sum(amount * PRICES[item] for item, amount in used.items())


def itemise(names, months, a_job):
    def cell(amount, price):
        return (
            f"${amount * price:.2f} for {amount:{',.0f' if amount >= 1 or not amount else '.4f'}}"
        )

    lines = [[item, *(cell(m[item], price) for m in months)] for item, price in PRICES.items()]
    lines.append(["**Total**", *(f"**${cost(month):.2f}**" for month in months)])
    further = f"Each further 1,000 jobs that run to their caps add ${1000 * cost(a_job):.2f}."
    return f"{table(['The bill for a month', *names], lines)}\n\n{further}"
