"""The conversion of a deployment and its leases into a rental.

The chain settles lazily: `funds` and `transferred` stand as they were at `settled_at`, and rent has
run since. Their sum is what the escrow was given, which no settlement changes.
"""

from datetime import UTC, datetime
from decimal import Decimal, localcontext

from leaseguard.model.money import UACT, ZERO
from leaseguard.model.rental import Meter, Rental, RentalState
from leaseguard.model.values import printable
from leaseguard.providers.akash.account import GROUP_PREFIX
from leaseguard.providers.akash.chain import wire

_BY_OWNER = "its owner closed it"
_REASONS = {
    "lease_closed_owner": _BY_OWNER,
    "lease_closed_reason_unstable": "the provider closed it as unstable",
    "lease_closed_reason_decommission": "the provider closed it to decommission its hardware",
    "lease_closed_reason_unspecified": "the provider closed it for an unspecified reason",
    "lease_closed_reason_manifest_timeout": "the provider got no manifest (manifest_timeout)",
    "lease_closed_reason_insufficient_funds": "the provider closed it (insufficient_funds)",
}


def to_rental(record: wire.Deployment, leases: list[wire.Lease]) -> Rental:
    deployment, escrow = record.deployment, record.escrow_account.state
    live = [lease for lease in leases if lease.is_live]
    meter = _meter(escrow, leases)
    state: RentalState
    if deployment.state == "closed":
        state = "ended"
    elif live:
        state = "billing"
    else:
        state = "idle" if leases or meter.spent else "waiting"
    last = max(leases, key=lambda lease: lease.closed_on, default=None)
    over = state in ("idle", "ended")
    deadlines = [lease.reclaim_deadline for lease in live if lease.reclaim_deadline]
    reason = _reason(escrow, last.reason if last else None) if over else None
    groups = {each.id.gseq if each.id else n: each for n, each in enumerate(record.groups, 1)}
    leased = {lease.gseq for lease in live}
    running = [group for gseq, group in groups.items() if gseq in leased]
    return Rental(
        id=str(deployment.id.dseq),
        kind="deployment",
        holds_deposit=True,
        state=state,
        meter=meter,
        created=Decimal(deployment.created_at),
        started=_first([lease.created_at for lease in live or leases]),
        stopped=Decimal((last and last.closed_on) or escrow.settled_at) if over else None,
        reason=reason,
        debt=max(-_total(escrow.funds, meter.denom), ZERO) if state == "ended" else ZERO,
        ended_by=None if reason is None else "owner" if reason == _BY_OWNER else "provider",
        marker=_marker(record),
        has_disk=any(group.persistent_volumes for group in record.groups),
        containers=sum(group.containers for group in running) or 1,
        persistent_volumes=sum(group.persistent_volumes for group in running),
        lost_parts=_lost_parts(groups, leases, escrow) if live else (),
        manifest_hash=deployment.hash,
        collecting_bids=not live and any(group.state == "open" for group in record.groups),
        sponsored=any(deposit.owner != deployment.id.owner for deposit in escrow.deposits),
        reclaim_at=datetime.fromtimestamp(min(deadlines), UTC) if deadlines else None,
    )


def may_have_closed_leases(record: wire.Deployment, live: list[wire.Lease]) -> bool:
    """Closed leases give the close reason, and one may still hold an open payment."""
    escrow = record.escrow_account.state
    if live:
        return len(live) < len(record.groups) or any(each.oseq > 1 for each in live)
    return (
        escrow.settled_at != record.deployment.created_at  # A lease would have settled the escrow.
        or any(coin.amount for coin in escrow.transferred)
        or any(group.state != "open" for group in record.groups)
    )


def _lost_parts(
    groups: dict[int, wire.Group], leases: list[wire.Lease], escrow: wire.Escrow
) -> tuple[str, ...]:
    """Each group has a lease of its own, which its provider can close alone."""
    latest = {lease.gseq: lease for lease in sorted(leases, key=lambda lease: lease.oseq)}
    lost = []
    for gseq, lease in sorted(latest.items()):
        if not lease.is_live and (reason := _reason(escrow, lease.reason)) != _BY_OWNER:
            spec = groups[gseq].group_spec if gseq in groups else None
            lost.append(f"group {gseq}{f' ({printable(spec.name)})' if spec else ''}: {reason}")
    return tuple(lost)


def _meter(escrow: wire.Escrow, leases: list[wire.Lease]) -> Meter:
    # Open payments count, not live leases, since a closed lease can leave its payment running.
    paying = [lease for lease in leases if lease.open_rate is not None]
    held = [coin.denom for coin in escrow.funds if coin.amount]
    candidates = [
        *(lease.denom for lease in (*paying, *leases)),
        *sorted(held, key=lambda denom: denom != UACT),
        *(coin.denom for coin in escrow.transferred if coin.amount),
    ]
    denom = candidates[0] if candidates else UACT
    with localcontext(prec=60):  # With 18 decimals, $10,000 overflows the default precision.
        spent = _total(escrow.transferred, denom)
        rate = sum((lease.open_rate or ZERO for lease in paying if lease.denom == denom), ZERO)
        return Meter(
            denom=denom,
            spent=spent.normalize() + ZERO,
            rate=rate.normalize() + ZERO if escrow.state == "open" else ZERO,
            since=Decimal(escrow.settled_at),
            funded=(spent + max(_total(escrow.funds, denom), ZERO)).normalize() + ZERO,
        )


def _marker(record: wire.Deployment) -> str | None:
    names = [group.group_spec.name for group in record.groups if group.group_spec]
    marked = [name.removeprefix(GROUP_PREFIX) for name in names if name.startswith(GROUP_PREFIX)]
    return printable(marked[0], 100) or None if marked else None


def _total(coins: list[wire.Coin], denom: str) -> Decimal:
    return sum((coin.amount for coin in coins if coin.denom == denom), ZERO)


def _first(heights: list[int]) -> Decimal | None:
    return Decimal(min(heights)) if heights else None


def _reason(escrow: wire.Escrow, lease_reason: str | None) -> str:
    if escrow.state == "overdrawn":
        funds = ", ".join(f"{c.amount:.0f} {c.denom}" for c in escrow.funds if c.amount < 0)
        return f"its escrow ran dry (overdrawn, funds {funds or 0})"
    if lease_reason in _REASONS:
        return _REASONS[lease_reason]
    if lease_reason in (None, "", "lease_closed_invalid"):
        return _BY_OWNER if escrow.state == "closed" else "its lease was closed"
    return f"its lease was closed ({printable(str(lease_reason))})"
