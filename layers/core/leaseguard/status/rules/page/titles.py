"""What each kind of trouble is called, in a line that a person can read at a glance."""

from typing import NamedTuple


class Titles(NamedTuple):
    one: str  # `job` and `rental` each fall back on the other, and then on the account.
    many: str  # This follows a count.


TITLES = {
    "hold": Titles("On hold: no limit is kept", "holds"),
    "overdue": Titles("{job} is past its hard limit", "jobs are past their hard limits"),
    "unchecked": Titles("The limits of {account} are not checked", "accounts go unchecked"),
    "setback": Titles("{job} has ended early", "jobs have ended early"),
    "low_runway": Titles("{job} is running out of funds", "escrows or balances are low"),
    "unexplained_spend": Titles(
        "{account} spends more than its rentals explain", "accounts have unexplained spend"
    ),
    "lost": Titles("{job} has lost what it ran on", "jobs or leases are lost"),
    "orphan": Titles("{rental} bills, and no job has it", "rentals bill with no job"),
    "locked_deposit": Titles("{rental} locks a deposit for nothing", "deposits are locked"),
    "stopped_disk": Titles("{rental} is stopped, and its disk bills", "stopped disks bill"),
    "unmounted_volume": Titles("{rental} bills, and is not mounted", "volumes are not mounted"),
    "never_started": Titles("{rental} bills, and has not started", "rentals have not started"),
    "crash_loop": Titles("{rental} keeps crashing", "rentals keep crashing"),
    "exited": Titles("{rental} bills after its command has exited", "rentals bill after an exit"),
    "unused": Titles("{rental} bills, and looks unused", "rentals look unused"),
    "long_running": Titles("{rental} has run for a long time", "rentals have run for long"),
    "unpriced": Titles("{rental} has no price in dollars", "prices are not in dollars"),
    "reclaiming": Titles("{job} is about to lose its machine", "machines are being taken back"),
    "host_offline": Titles("The host of {rental} is offline", "hosts are offline"),
    "stale_inventory": Titles("The inventory of {account} is old", "inventories are old"),
    "unreadable": Titles("The guard cannot see all of {account}", "reads are failing"),
    "near_limit": Titles("{job} is near its limit", "jobs are near their limits"),
    "over_limit": Titles("{job} runs on past its limit", "jobs run on past their limits"),
    "uncertain_spend": Titles("The spend of {job} is uncertain", "jobs have uncertain spend"),
    "relaunching": Titles("{job} is launched again and again", "jobs are launched in a loop"),
    "cannot_close": Titles("The guard cannot close on {account}", "keys cannot close"),
    "extra_rental": Titles("{job} has a rental too many", "jobs have a rental too many"),
    "close_failing": Titles("{job} should be closed, and is not", "closes are failing"),
    "shortfall": Titles("{account} lacks the money for its top-ups", "top-ups fall short"),
    "top_up_failing": Titles("{job} cannot be topped up", "top-ups are failing"),
    "early_close": Titles("{job} may be closed early", "leases may be closed early"),
    "grant": Titles("A grant of {account} needs attention", "grants need attention"),
    "low_gas": Titles("The guard's key for {account} is low on gas", "keys are low on gas"),
    "brake": Titles("The brake of {account} is on", "brakes are on"),
    "cannot_save": Titles("{job} cannot be saved", "jobs cannot be saved"),
    "snapshot_failed": Titles("A snapshot of {job} has failed", "snapshots have failed"),
    "stale_snapshot": Titles("{job} has not been saved lately", "jobs have not been saved lately"),
    "restore_failed": Titles("{job} could not be restored", "restores have failed"),
    "empty_start": Titles("{job} started without its saved state", "jobs started empty"),
    "silent_agent": Titles("The agent of {job} is silent", "agents are silent"),
    "agent_unfit": Titles("The agent of {job} cannot do its work", "agents cannot do their work"),
    "channel_down": Titles("Alerts are not getting through", "alert channels are down"),
    "unwatched": Titles("{account} is not being watched", "accounts are not being watched"),
    "low_memory": Titles("The guard is short of memory", "passes are short of memory"),
}


def of_one(kind: str, account: str, job: str | None, rental: str | None) -> str:
    """`rental` is what to call the rental, such as "pod scratch"."""
    account, job = f"account {account}", job and f"job {job}"
    names = {"job": job or rental or account, "rental": rental or job or account}
    title = TITLES[kind].one.format(account=account, **names)
    return title[0].upper() + title[1:]


def of_many(kind: str, count: int) -> str:
    return f"{count:,} {TITLES[kind].many}"


def of_rental(kind: str | None, name: str | None, rental_id: str) -> str:
    return f"{(kind or 'rental').replace('_', ' ')} {name or rental_id}"
