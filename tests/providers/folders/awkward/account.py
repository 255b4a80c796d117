from typing import ClassVar

from leaseguard.model import advice
from leaseguard.model.config import Endpoint, SecretRef
from leaseguard.model.provider import Account, Traits
from leaseguard.model.times import SECOND


class AwkwardAccount(Account):
    traits: ClassVar[Traits] = Traits(
        name="awkward",
        title="Awkward",
        rental_noun="machine",
        id_noun="machine number",
        funds_noun="card",
        has_numeric_ids=True,
        close_lead=15 * SECOND,
        close_takes=2 * SECOND,
        close_gap=3 * SECOND,
        shows_after=0 * SECOND,
        rentals_a_fast_look=2000,
        has_services=False,
        can_stop=False,
        stop_keeps_all=False,
        bills_traffic=False,
        starts_by_itself=False,
        deadline_by=None,
        can_halt=False,
        dates_starts=True,
        dates_ends=False,
        tells_who_ended=False,
        restarts_under_same_id=False,
        bill=None,
        has_telemetry=False,
        ends_all_at_zero=False,
        finds_by_manifest=False,
        launches_in_two_steps=False,
    )
    secrets: ClassVar = {"token": "read", "admin_token": "write"}

    url: Endpoint
    token: SecretRef
    admin_token: SecretRef | None = None

    def same_as(self):
        return self.url, self.token

    def lacks(self, power):
        return None if self.admin_token else "admin_token"

    @property
    def write_endpoints(self):
        return (self.url,)

    def only_watched(self):
        return self.replace(admin_token=None, orphans="report")

    def close_command(self, rental, keep_disk):
        return f'curl -X DELETE -H "token: $AWKWARD_TOKEN" {self.url}/machines/{rental.id}'

    def renew_key(self):
        return advice.offer("Make a new admin_token, and run `leaseguard config push`.")
