"""Cost layer 1: an estimate before anything is launched."""

import secrets
from decimal import Decimal

from leaseguard.budgets.rules import estimates, tenants
from leaseguard.budgets.tenants import load_tenant
from leaseguard.model.errors import BadInput
from leaseguard.model.event import Event
from leaseguard.model.money import say_usd
from leaseguard.model.quote import Baseline, Quote, QuoteRequest
from leaseguard.model.times import utcnow
from leaseguard.providers.protocol import Prices
from leaseguard.runtime.guard import Guard


def quote(guard: Guard, asked: QuoteRequest) -> Quote:
    tenant = load_tenant(guard, asked.tenant) if asked.tenant else None
    baseline, rate = guard.table.get(Baseline, asked.baseline_id), _rate(guard, asked)
    estimate, now = estimates.estimate(asked, baseline, rate), utcnow()
    usd = estimates.estimate_usd(estimate)
    if tenant:
        tenants.check_fits(tenant, usd, "the estimate is", now)
    made = Quote(
        id=f"q_{secrets.token_hex(12)}",
        asked=asked,
        estimate=estimate,
        expires_at=now + estimates.QUOTE_LIFE,
    )
    event = Event(
        type="quote.made",
        at=now,
        account=asked.account,
        message=f"Quote {made.id} estimates {say_usd(usd)}.",
        evidence={"quote": made.id, "arithmetic": list(estimates.arithmetic(estimate))},
    )
    return guard.table.save(made.with_unsaved(event))


def _rate(guard: Guard, asked: QuoteRequest) -> Decimal:
    account = guard.config.account(asked.account)
    if asked.rate_usd_per_hour:
        return asked.rate_usd_per_hour
    title = account.traits.title
    if not isinstance(provider := guard.provider_of(asked.account), Prices):
        raise BadInput(
            f"rate_usd_per_hour: {title} has no price list; give the rate that you expect"
        )
    return provider.price(asked.gpu, asked.gpu_count, asked.cloud)
