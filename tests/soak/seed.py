"""One seed: a config, a period of random actions and faults, and then a quiet period."""

import gc
import random
import re
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from unittest import mock

from tests.harness.deployment import deployed
from tests.harness.pods import Backend
from tests.harness.world import HOUR, MINUTE, START
from tests.soak import faults as keys
from tests.soak.actors.idlers import Idlers
from tests.soak.actors.market import Market
from tests.soak.actors.owner import LAUNCH_SECRET, POD, TENANT_CAP, Owner
from tests.soak.actors.workloads import Workloads
from tests.soak.bucket import Bucket
from tests.soak.checks import reckoning
from tests.soak.checks.referee import DAILY_LIMIT, RESERVE, TOP_UP_TO, Referee
from tests.soak.checks.spending import RECOVERY
from tests.soak.checks.warrants import ORPHAN_AFTER, Warrants
from tests.soak.claims import Claims
from tests.soak.faults import Faults
from tests.soak.stage import staged
from tests.soak.story import Story
from tests.soak.truth import Truth

STORM, STEP = 15 * MINUTE, 10
LONGEST_CALM = 65 * MINUTE  # Under a new key only the bill may prove an end, and it lags an hour.
FOR_LIMITS = 6 * MINUTE  # In this extra quiet time, no fault excuses a late close.
MONTHS_END = datetime(2027, 2, 1, tzinfo=UTC)


def run_seeds(seeds):
    gc.set_threshold(50_000)  # A seed makes many objects and few cycles.
    stories = []
    with deployed() as deployment:
        for seed in seeds:
            try:
                story = run_seed(deployment, seed)
            except Exception:  # noqa: BLE001
                story = Story()
                story.violations.append(f"the simulation broke: {traceback.format_exc()}")
            stories.append((seed, story))
            for violation in story.violations[:1]:
                print(f"seed {seed}: {violation}", flush=True)
    return stories


def run_seed(deployment, seed):
    chance, story = random.Random(seed), Story()
    start = START if chance.random() < 0.8 else MONTHS_END.replace(2027, 1, 31, 23, 52)
    with staged(deployment, seed, start) as world:
        _configure(world, chance, story)
        truth, claims = Truth(world, story), Claims(story)
        bucket, market = Bucket(world, claims, story), Market(world, truth, chance, story)
        faults = Faults(world, truth, market, chance, story)
        workloads = Workloads(world, truth, bucket, chance, story)
        owner, idlers = Owner(world, truth, chance, story), Idlers(world, truth, chance, story)
        warrants = Warrants(world, truth, claims, owner, idlers, faults)
        referee = Referee(world, truth, claims, warrants, faults, workloads, bucket, story)
        deployment.table.after_write, faults.after_write = claims.hear, truth.look
        faults.before_removal = bucket.check_removal
        world.planted |= {*world.secrets.values(), world.token, "secret-path", LAUNCH_SECRET}
        world.planted |= {keys.FOREIGN_KEY, keys.RENEWED_KEY, keys.EXPIRED_KEY}
        world.timeline.at(MONTHS_END.timestamp(), referee.turn_month)

        def run(seconds):
            for _ in range(0, seconds, STEP):
                if not story.violations:
                    world.timeline.run(STEP)
                    referee.step(STEP)
                    workloads.write()

        with mock.patch.object(deployment, "invoke", faults.invoke):
            _plan_storm(world, chance, owner, idlers, market, faults, workloads, referee)
            run(STORM)
            if start == START and chance.random() < 0.25 and not story.violations:
                faults.stop_the_guard(chance.uniform(1, 3) * HOUR, owner.act_unseen)
            story.note("the faults and the owner stop")
            run(RECOVERY)
            for _ in range(0, FOR_LIMITS, STEP):
                if any(r.billing and r.wish and r.wish.hard for r in truth.rentals.values()):
                    run(STEP)
            for _ in range(0, LONGEST_CALM, STEP):
                if not (
                    left := [
                        *reckoning.loose_ends(world, truth, claims),
                        *referee.erasures.untold(),
                        *idlers.overdue(claims),
                    ]
                ):
                    break
                run(STEP)
            for promise, what in left if not story.violations else ():
                story.require(False, promise, what)
            if not story.violations:
                _await_the_bill(world, owner, run)
                referee.spending.check_settled()
            reckoning.check_the_record(world, truth, claims, owner, faults, story)
    return story


def _await_the_bill(world, owner, run):
    world.timeline.after(0, owner.stop_recovering)
    run(STEP)
    world.disabled |= set(world.deployment.stack.scheduled) - {"ReconcileLeases"}
    owner.end_everything()
    for hours in (0, 10, 1, 1):
        world.timeline.skip(hours * HOUR)
        run(STEP if hours else MINUTE + STEP)
    if "spot" in world.settings["accounts"]:  # A stopped instance may have run in each gap.
        run(5 * MINUTE)


def _configure(world, chance, story):
    world.console, world.planted, world.pod_usd_per_hour = None, set(), Decimal(30)
    world.runpod.gpu_prices[POD["gpu"]["id"]] = world.pod_usd_per_hour
    world.runpod.has_audit_log = chance.random() < 0.5
    world.runpod.audit_lag_seconds = chance.choice((0, 0, 30))
    world.runpod.set_balance(10_000)
    world.runpod.spend_limit = 250  # The default would refuse most launches.
    world.vast.set_credit(10_000)
    world.use_vast("agents", "render")
    accounts, rules = world.settings["accounts"], ("report", "close", "close")
    for account in accounts.values():
        account |= {"orphan_after": f"{ORPHAN_AFTER}s", "orphans": chance.choice(rules)}
    accounts["agents"]["locked_deposits"] = chance.choice(rules)
    wallet = chance.choice(("own wallet", "Console"))
    if wallet == "Console":
        world.use_console()
        world.console.bid_prices = [50_000]
    else:
        limits = {"reserve_usd": RESERVE, "daily_limit_usd": DAILY_LIMIT}
        accounts["agents"]["top_up"] = {"below": "6m", "to": f"{TOP_UP_TO}s", **limits}
        world.akash.set_wallet(chance.choice((20, 1000)) * 1_000_000)
    for name in chance.sample(sorted(accounts), chance.choice((0, 1, 1, 2, 2))):
        del accounts[name]
    for name, account in accounts.items():
        story.tell(f"account: {wallet if name == 'agents' else account['provider']}", str(account))
    world.settings["spend"] = {"email_usd": 10, "slack_usd": 20}
    world.webhook = world.endpoint(("alerts", "webhook"), Backend())

    def env_of(rental):
        if (provider := world.provider_of(rental)) is not world.akash:
            return provider.env_of(rental)
        with suppress(KeyError, AttributeError):  # The owner may have deployed it without Console.
            return dict(re.findall(r"(LEASEGUARD_\w+)=([^\s'\",]+)", world.console.sdl(rental)))
        return {}

    world.env_of = env_of


def _plan_storm(world, chance, owner, idlers, market, faults, workloads, referee):
    end = owner.gives_up_at = time.time() + STORM

    def keep_doing(deed, pause):
        def once():
            with suppress(TimeoutError):
                deed()
            again()

        def again():
            if (when := time.time() + pause()) < end:
                world.timeline.at(when, once)

        again()

    def read_status():
        if status := owner.call("GET", "/status"):
            referee.check_unknown(status)

    def sweep():
        world.timeline.after(0, lambda: world.invoke("SweepBucket"))

    tenant = {"monthly_cap_usd": str(TENANT_CAP)}
    world.timeline.after(0, lambda: owner.call("PUT", "/tenants/acme", tenant))
    keep_doing(owner.act, lambda: 1 + chance.expovariate(1 / 22))
    keep_doing(owner.send_inventories, lambda: chance.uniform(40, 120))
    keep_doing(idlers.act_once, lambda: chance.expovariate(1 / 100))
    keep_doing(market.act_once, lambda: chance.expovariate(1 / 40))
    keep_doing(owner.obey_webhook, lambda: 10)
    keep_doing(read_status, lambda: 100)
    keep_doing(workloads.restart_a_container, lambda: chance.expovariate(1 / 90))
    keep_doing(sweep, lambda: chance.expovariate(1 / 90))
    between_spells = chance.choice((45, 90, 90, 400))
    keep_doing(lambda: faults.begin_spell(end), lambda: 2 + chance.expovariate(1 / between_spells))
