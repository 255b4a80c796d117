"""Reading a wallet that Console manages. Its deployments are on the chain; its money is not."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from leaseguard.model.money import MICRO, NOT_A_LIST
from leaseguard.model.rental import Funds
from leaseguard.providers import remote
from leaseguard.providers.akash.reader import Akash


class _Credit(remote.Wire):
    balance: Annotated[Decimal, Field(gt=-(10**18), lt=10**18), NOT_A_LIST]  # uact


class _Balances(remote.Wire):
    data: _Credit


class ManagedAkash(Akash):
    def funds(self) -> Funds:
        """Asked by address, which needs no key, so no reading role has to hold one."""
        url, query = f"{self._account.console_endpoint}/v1/balances", {"address": self._owner}
        response = remote.send("GET", url, self._until, params=query)
        if not response.is_success:
            raise remote.Rejected("Console", response.status_code, "it gave no balance")
        return Funds(balance_usd=remote.parse(_Balances, response).data.balance * MICRO)
