"""`leaseguard akash grants`."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from leaseguard.model.errors import BadInput, RemoteError
from leaseguard.model.money import MICRO, UACT, UAKT, round_up, say_usd
from leaseguard.model.rental import rate_usd_per_hour
from leaseguard.model.times import say_time
from leaseguard.model.values import Value
from leaseguard.providers.akash.account import AkashAccount, TopUp
from leaseguard.providers.akash.chain.grantee import Grantee
from leaseguard.providers.akash.chain.protobuf import CLOSE, DEPOSIT, address_of
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.wallet import deposits
from leaseguard.providers.akash.wallet.grants import LOW_GAS_UAKT
from leaseguard.providers.akash.wallet.records import Grant, Grants
from leaseguard_cli import options
from leaseguard_cli.deploying.stack import DEFAULT, find_stack
from leaseguard_cli.exits import Exit
from leaseguard_cli.options import Json, OnlyAccount, StackName
from leaseguard_cli.terminal import Prose, Table, answer

_DAYS_OF_TOP_UPS = 30
_FEE_LIMIT_UAKT = 5_000_000


class Wallet(Value):
    account: str
    owner: str
    granted: Grants | None  # This is None if the chain could not be read.
    error: str | None
    # The printed command grants this much. It is None without top-ups.
    deposit_limit_uact: int | None
    grant: list[str]
    revoke: list[str]


def grants(
    account: OnlyAccount = None,
    limit: Annotated[
        str | None,
        typer.Option(metavar="USD", help="For top-ups, in all. Default: 30 daily limits."),
    ] = None,
    stack: StackName = DEFAULT,
    json: Json = False,
) -> None:
    """Show the guard's address, what it is granted now, and the commands that grant it."""
    limit_usd = None if limit is None else options.dollars("--limit", limit)
    if limit_usd == 0:
        raise BadInput("--limit: give more than 0; the chain takes no grant of nothing")
    guard = find_stack(stack).guard
    if not guard.environment["SIGNING_KEY"]:
        raise BadInput(
            f"stack {stack} has no signing key, so there is nothing to grant to; "
            "run `sam deploy --guided` again, and set AkashSigner to true"
        )
    key = guard.signing_key.public_key
    chosen = {account: guard.config.account(account)} if account else guard.config.accounts
    wallets = [
        _wallet(name, each, key, limit_usd)
        for name, each in chosen.items()
        if isinstance(each, AkashAccount) and not each.console_key
    ]
    said: list[RenderableType] = [f"The guard's address is {address_of(key)}"]
    said += [part for wallet in wallets for part in _say(wallet)]
    if not wallets:
        said.append('To use it, give an Akash account signer = "kms", and push the config.')
    answer({"address": address_of(key), "accounts": wallets}, json, *said)
    raise typer.Exit(Exit.UNREADABLE if any(wallet.error for wallet in wallets) else Exit.WELL)


def _daily_limit_usd(account: AkashAccount, rule: TopUp) -> Decimal:
    """With no limit set, the grant is sized for the rent of all that the wallet runs now."""
    if rule.daily_limit_usd is not None:
        return rule.daily_limit_usd
    with suppress(RemoteError):
        view = Akash(account).look()
        rent = rate_usd_per_hour(view.rentals.values(), view.clock) * 24
        return max(deposits.LEAST_DAILY_LIMIT_USD, round_up(rent))
    return deposits.LEAST_DAILY_LIMIT_USD


def _wallet(name: str, account: AkashAccount, key: bytes, limit_usd: Decimal | None) -> Wallet:
    grantee = Grantee(account, key)
    try:
        granted, error = grantee.grants(), None
    except RemoteError as failure:
        granted, error = None, str(failure)
    if limit_usd is None and account.top_up:
        limit_usd = _daily_limit_usd(account, account.top_up) * _DAYS_OF_TOP_UPS
    uact = int(limit_usd / MICRO) if limit_usd else None

    to = grantee.address
    grant = [f"authz grant {to} generic --msg-type {CLOSE}"]
    revoke = [f"authz revoke {to} {CLOSE}"]
    if uact:
        grant.append(f"authz grant {to} deposit --scope deployment --spend-limit {uact}{UACT}")
    if uact or (granted and granted.deposit):
        revoke.append(f"authz revoke {to} {DEPOSIT}")
    revoke.append(f"feegrant revoke {to}")
    # A new authorization replaces the old one; a second fee grant is refused.
    fees = granted.fees if granted else None
    if fees and (fees.expires_at or (fees.left or 0) < LOW_GAS_UAKT):
        grant.append(revoke[-1])
    if fees is None or grant[-1] == revoke[-1]:
        grant.append(f"feegrant grant {to} --spend-limit {_FEE_LIMIT_UAKT}{UAKT}")
    return Wallet(
        account=name,
        owner=account.owner,
        granted=granted,
        error=error,
        deposit_limit_uact=uact,
        grant=[account.tx_command(words) for words in grant],
        revoke=[account.tx_command(words) for words in revoke],
    )


def _say(wallet: Wallet) -> Iterator[RenderableType]:
    yield Prose(f"\nAccount {wallet.account}, wallet {wallet.owner}", "bold")
    if wallet.granted:
        yield _granted(wallet.granted)
    else:
        yield Prose(f"What is granted now is unknown: {wallet.error}\n", "bold red")
    yield (
        "To grant or renew, run these one after another where the wallet's key is. "
        "Add --node with an RPC address, unless your akash command has one set.\n"
    )
    yield from map(_command, wallet.grant)
    spend = ""
    # The present grant stays unless a new one replaces it.
    standing = wallet.granted and wallet.granted.deposit
    if uact := wallet.deposit_limit_uact or (standing and standing.left):
        limit = say_usd(uact * MICRO)
        spend = f"spend up to {limit} of its ACT on any deployment, the thief's own too; "
    yield (
        "\nThe key cannot leave KMS. With these grants, someone who could sign with it could "
        f"close every deployment of this wallet, and so erase their data; {spend}and burn up to "
        f"{_FEE_LIMIT_UAKT * MICRO:.0f} AKT as gas. They could not send coins, or deploy in its "
        "name. To take the grants back:\n"
    )
    yield from map(_command, wallet.revoke)


def _command(text: str) -> RenderableType:
    return Prose(text, "cyan", indent=2, wrap=False)


def _granted(now: Grants) -> RenderableType:
    rows = Table(["Grant", "Now", "Expires"], ["Left"])

    def add(name: str, grant: Grant | None, denom: str) -> None:
        if grant is None:
            rows.add_row(name, Text("not granted", "yellow"))
            return
        until = say_time(grant.expires_at) if grant.expires_at else "never"
        left = "no limit" if grant.left is None else _coins(grant.left, denom)
        rows.add_row(name, Text("granted", "green"), until, left)

    add("close", now.close, UACT)
    add("deposit", now.deposit, UACT)
    add("fees", now.fees, UAKT)
    rows.add_row("its own gas", "", "", _coins(now.gas_uakt, UAKT))
    return rows


def _coins(amount: int, denom: str) -> str:
    return say_usd(amount * MICRO) if denom == UACT else f"{amount * MICRO:.2f} AKT"
