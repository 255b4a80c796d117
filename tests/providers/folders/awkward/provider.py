import hashlib
import time
from decimal import Decimal

from leaseguard.model.errors import RemoteError
from leaseguard.model.job import MARKER
from leaseguard.model.rental import Funds, Meter, Rental, View
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.model.verdict import failed, ok, sentence
from leaseguard.providers import remote
from leaseguard.providers.protocol import Closes, Launches, Provider


class Awkward(Provider, Closes, Launches):
    def __init__(self, account, access, last, seconds):
        self._account, self._access, self._name = account, access, last.account
        self._until = remote.deadline(seconds)

    def look(self, only=None):  # It never raises TooManyRentals, so it is never given `only`.
        return self._view(lambda: {str(m["id"]): m for m in self._call("GET", "/machines")})

    def find(self, records):
        ids = [record.id for record in records]
        return self._view(
            lambda: remote.ask_each(ids, lambda id_: self._call("GET", f"/machines/{id_}"))
        )

    def funds(self):
        return Funds(prepaid=False)

    def checks(self):
        try:
            self.look()
        except RemoteError as error:
            return [failed(f"{self._name} token", sentence(error), "Make a new one.")]
        return [ok(f"{self._name} token", "It lists machines.")]

    def close(self, batch, accepted):
        for place, record in enumerate(each for each in batch.records if each.seen):
            time.sleep(self._account.traits.close_gap.seconds * bool(place))
            if self._call("DELETE", f"/machines/{record.id}", self._account.admin_token):
                accepted[record.id] = WALL_CLOCK.tick_at(utcnow())

    def try_key(self, last):
        self._call("GET", "/machines", self._account.admin_token)
        return last

    def get_ready(self):
        self._access.secret(self._account.admin_token)

    def launch(self, spec, job_id, env):
        body = spec | {"env": dict(env)}
        return str(self._call("POST", "/machines", self._account.admin_token, json=body)["id"])

    def _view(self, read):
        tick, found = WALL_CLOCK.tick_at(utcnow()), read()
        identity = hashlib.sha256(self._access.secret(self._account.token).encode()).hexdigest()[
            :16
        ]
        rentals = {id_: _rental(machine) for id_, machine in found.items() if machine}
        return View(WALL_CLOCK, tick, identity, rentals, frozenset(found.keys() - rentals.keys()))

    def _call(self, method, path, token=None, **options):
        """Returns None for a missing machine. A bad token gets a 404 too."""
        headers = {"token": self._access.secret(token or self._account.token)}
        answer = remote.send(
            method, self._account.url + path, self._until, headers=headers, **options
        )
        if answer.is_success:
            return answer.json()
        if answer.status_code != 404:
            raise remote.Rejected("Awkward", answer.status_code, "it refused")
        if answer.json()["error"] != "no such machine":
            raise RemoteError("Awkward does not know the token", lasting=True)
        return None


def _rental(machine):
    started = Decimal(str(machine["started"]))
    return Rental(
        id=str(machine["id"]),
        kind="machine",
        is_instance=True,
        state="billing",
        meter=Meter(rate=Decimal(machine["usd_per_hour"]) / 3600, since=started),
        created=started,
        started=started,
        marker=machine["env"].get(MARKER),
    )


connect = Awkward
