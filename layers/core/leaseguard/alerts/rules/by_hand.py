"""Commands for the providers' own tools, for what the guard cannot do or has failed to do."""

import shlex
from decimal import Decimal

from leaseguard.model.config import Account, AkashAccount, RunPodAccount
from leaseguard.model.money import UAKT, round_up
from leaseguard.model.rental import Rental
from leaseguard.model.transaction import GAS_MARGIN, GAS_PRICE_UAKT

_RUNPOD_PATHS = {"pod": "/pods", "queued_pod": "/queued-pods", "volume": "/network-volumes"}


def is_with_console(account: AkashAccount, rental: Rental) -> bool:
    """Its owner then has no key to sign with."""
    return bool(account.console_key) or (rental.sponsored and not account.signer)


def akash_tx(account: AkashAccount, words: str) -> str:
    signer = f"--from {account.owner} --chain-id {account.chain_id}"
    # Whatever its help says, the command has a gas limit of 0 unless it is given one.
    gas = f"--gas auto --gas-adjustment {GAS_MARGIN} --gas-prices {GAS_PRICE_UAKT}{UAKT}"
    return f"akash tx {words} {signer} {gas}"


def deposit(account: AkashAccount, dseq: str, amount: Decimal, denom: str) -> str:
    coins = shlex.quote(f"{round_up(amount):.0f}{denom}")
    return akash_tx(account, f"escrow deposit deployment {coins} --dseq {dseq}")


def close(account: Account, rental: Rental, keep_disk: bool) -> str:
    """Just what the guard is trying to do, so it erases no disk that the guard would keep."""
    if account.provider == "runpod":
        return _close_on_runpod(account, rental, keep_disk)
    if is_with_console(account, rental):
        url = shlex.quote(f"{account.console_endpoint}/v1/deployments/{rental.id}")
        return f'curl -X DELETE -H "x-api-key: $AKASH_CONSOLE_KEY" {url}'
    return akash_tx(account, f"deployment close --dseq {rental.id}")


def _close_on_runpod(account: RunPodAccount, rental: Rental, keep_disk: bool) -> str:
    path = f"{_RUNPOD_PATHS[rental.kind]}/{rental.id}"
    calls = [_runpod(account, "PATCH", path, '{"locked": false}')] if rental.locked else []
    if keep_disk:
        calls.append(_runpod(account, "POST", f"{path}/action", '{"action": "stop"}'))
    else:
        calls.append(_runpod(account, "DELETE", path))
    return " && ".join(calls)


def _runpod(account: RunPodAccount, method: str, path: str, body: str = "") -> str:
    """The variable is that of the config that `leaseguard init` writes."""
    data = f" -H 'Content-Type: application/json' -d '{body}'" if body else ""
    url = shlex.quote(account.endpoint + path)
    return f'curl -X {method} -H "Authorization: Bearer $RUNPOD_WRITE_KEY"{data} {url}'
