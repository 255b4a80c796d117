"""What the doctor checks: the chain, and Console's key or the grants to the stack's own."""

from collections.abc import Iterator

from leaseguard.model.errors import RemoteError
from leaseguard.model.rental import View, rate_usd_per_hour
from leaseguard.model.times import utcnow
from leaseguard.model.verdict import Verdict, failed, off, ok, sentence, warning
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.chain.grantee import Grantee
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.console.client import Console
from leaseguard.providers.akash.wallet import grants
from leaseguard.providers.protocol import Access
from leaseguard.providers.remote import Rejected


def wallet(access: Access, name: str, account: AkashAccount) -> Iterator[Verdict]:
    try:
        view = Akash(account).look()
    except RemoteError as error:
        fix = "Give the account other `endpoints`, and run `leaseguard config push`."
        yield failed(f"{name} chain", sentence(error), fix)
        return
    yield ok(f"{name} chain", f"At block {view.tick}; open deployments: {len(view.rentals)}.")
    if account.console_key:
        key = access.secret(account.console_key)
        yield _console(f"{name} console_key", account, key, view)
    elif account.signer:
        yield from _grants(access, name, account, view)
    else:
        yield off(f"{name} signer", "There is none, so the account is only watched.")


def _grants(access: Access, name: str, account: AkashAccount, view: View) -> Iterator[Verdict]:
    """Uses the rules of the findings, so that the doctor and the findings never disagree."""
    granted, now = Grantee(account, access.signing_key.public_key).grants(), utcnow()
    rate = rate_usd_per_hour(view.rentals.values(), view.clock)
    found = list(grants.findings(name, account, granted, rate, len(view.rentals), now))
    for is_gas, subject, well in (
        (False, f"{name} grants", f"{granted.address} has those that it needs."),
        (True, f"{name} gas", "There is enough."),
    ):
        verdicts = [
            (failed if each.urgent or each.kind == "cannot_close" else warning)(
                subject, each.message(now), each.action
            )
            for each in found
            if (each.subject == "gas") == is_gas
        ]
        yield from verdicts or [ok(subject, well)]


def _console(subject: str, account: AkashAccount, key: str, view: View) -> Verdict:
    fix = "Make a key in the Console account of this wallet, and run `leaseguard config push`."
    try:
        owner = Console(account.console_endpoint, key).owner()
    except RemoteError as error:
        if isinstance(error, Rejected) and error.lasting:
            return failed(subject, f"Console refuses it ({error.status}).", fix)
        return failed(subject, sentence(error), "Check `console_endpoint`, or try again later.")

    if owner == account.owner:
        return ok(subject, "Console takes it, and it is this wallet's.")
    if owner or view.rentals:
        return failed(subject, "It does not see this wallet's deployments.", fix)
    again = "Run `leaseguard doctor` again while the wallet has a deployment."
    return warning(subject, "Console takes it, but nothing shows that it is this wallet's.", again)
