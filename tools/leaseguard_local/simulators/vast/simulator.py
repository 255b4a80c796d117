"""The server, and the controls with which a test plays owner and market, and learns the truth."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal

from leaseguard_local.simulators.server import Request, Response, Simulator
from leaseguard_local.simulators.vast.access import (
    ALL_SCOPES,
    READ_KEY,
    READ_SCOPES,
    WRITE_KEY,
    Key,
)
from leaseguard_local.simulators.vast.account import Account, Settings
from leaseguard_local.simulators.vast.contracts import DAY, HOUR, Instance, Offer, Phase, Volume
from leaseguard_local.simulators.vast.routes import route

Money = int | str | Decimal
OWNER = "owner"


class VastSimulator(Simulator):
    """`on_start` is called outside the lock, with each instance whose container has begun."""

    def __init__(self, *, credit: Money = 1000) -> None:
        super().__init__()
        self.settings = Settings()
        self.on_start: Callable[[str], None] | None = None
        self._account = Account(1001, Decimal(credit), self.settings)
        self._keys: dict[str, Key] = {}
        self.add_key(READ_KEY, READ_SCOPES)
        self.add_key(WRITE_KEY)

    def answer(self, request: Request) -> Response:
        self._account.catch_up()
        return route(request, self._find_key)

    def serve(self, request: Request) -> Response | None:
        response = super().serve(request)
        self._announce()
        return response

    # The owner and the market

    def add_key(
        self, key: str, scopes: Iterable[str] = ALL_SCOPES, *, foreign: bool = False
    ) -> None:
        account = Account(2002, Decimal(0), Settings(has_gaps=False)) if foreign else self._account
        self._keys[key] = Key(key, account, frozenset(scopes))

    def set_credit(self, usd: Money) -> None:
        with self._present() as account:
            account.spend(account.credit - Decimal(usd))

    def add_offer(
        self,
        hourly: Money = "0.40",
        *,
        gpu: str = "RTX 4090",
        per_gb: Money = "0.01",
        days: float = 30,
        disk_price: Money = "0.18",
        verified: bool = True,
    ) -> int:
        """The least bid is half the price. `disk_price` is for a GB and a month."""
        with self._present() as account:
            base, traffic = Decimal(hourly), Decimal(per_gb)
            prices = base, base / 2, Decimal(disk_price), traffic, traffic
            offer = Offer(next(account.ids), gpu, 1, *prices, account.now + days * DAY, verified)
            account.offers[offer.id] = offer
            return offer.id

    def take_offer(self, offer: int) -> None:
        with self._present() as account:
            account.offers.pop(offer, None)

    def create(
        self,
        hourly: Money = "0.40",
        *,
        label: str | None = None,
        env: Mapping[str, str] | None = None,
        age_seconds: float = 0,
        disk: int = 0,
        bid: bool = False,
        per_gb: Money = "0.01",
        days: float = 30,
        phase: Phase = "running",
        volume: str | None = None,
        prepaid: Money | None = None,
    ) -> str:
        """Stages an instance that has always been in `phase`. Only "loading" ends by itself."""
        with self._present() as account:
            instance = Instance(
                id=next(account.ids),
                offer=account.offers.pop(self.add_offer(hourly, per_gb=per_gb, days=days)),
                start_date=account.now - age_seconds,
                disk_space=Decimal(disk),
                bid=Decimal(hourly) if bid else None,
                label=label,
                env=dict(env or {}),
                volume=int(volume) if volume else None,
                prepaid=Decimal(prepaid) if prepaid else None,
            )
            account.add(instance, phase)
            account.started += [instance.id] * (phase == "running")
        return str(instance.id)

    def create_volume(self, gigabytes: int = 100, hourly: Money = "0.02") -> str:
        with self._present() as account:
            volume = Volume(next(account.ids), account.now, Decimal(gigabytes), Decimal(hourly))
            account.add_volume(volume)
            return str(volume.id)

    def start(self, instance: str) -> bool:
        with self._instance(instance) as found:
            return self._account.start(found)

    def stop(self, instance: str) -> None:
        with self._instance(instance) as found:
            self._account.stop(found, OWNER)

    def destroy(self, instance: str) -> None:
        with self._instance(instance) as found:
            self._account.destroy(found, OWNER)

    def outbid(self, instance: str) -> None:
        with self._instance(instance) as found:
            self._account.outbid(found)

    def take_gpus(self, instance: str) -> None:
        """Somebody else rents the GPUs of a stopped instance."""
        with self._instance(instance) as found:
            found.offer.is_free = False

    def free_gpus(self, instance: str) -> None:
        """An instance that was outbid, or whose start is queued, now starts."""
        with self._instance(instance) as found:
            self._account.free(found.offer)

    def set_offline(self, instance: str, is_offline: bool = True) -> None:
        with self._instance(instance) as found:
            if is_offline:
                self._account.enter(found, "offline")
            else:
                self._account.come_online(found)

    def container_exits(self, instance: str, restart_after: float = 5) -> None:
        with self._instance(instance) as found:
            self._account.restart_container(found, restart_after)

    def transfer(self, instance: str, *, up_gb: float = 0, down_gb: float = 0) -> None:
        with self._instance(instance) as found:
            (up, down), now = found.traffic.now, self._account.now
            before = sum(found.cost(0, now))
            found.traffic.set(now, (up + round(up_gb * 10**6), down + round(down_gb * 10**6)))
            self._account.spend(Decimal(sum(found.cost(0, now)) - before))

    def set_use(self, instance: str, gpu: float | None, cpu: float | None = 0.0) -> None:
        with self._instance(instance) as found:
            found.use.set(self._account.now, (gpu, cpu))

    def fill_disk(self, instance: str, gigabytes: float) -> None:
        with self._instance(instance) as found:
            found.disk_usage = gigabytes

    # The truth

    def ids(self, *, with_gone: bool = False) -> list[str]:
        with self._present() as account:
            found = account.instances.values() if with_gone else account.open_instances()
            return [str(each.id) for each in found]

    def volume_ids(self) -> list[str]:
        with self._present() as account:
            return [str(each.id) for each in account.open_volumes()]

    def truth(self, instance: str) -> Instance:
        with self._instance(instance) as found:
            return found

    def phase(self, instance: str) -> Phase:
        return self.truth(instance).phases.now

    def is_billing(self, instance: str) -> bool:
        """Returns whether its compute bills."""
        return self.phase(instance) == "running"

    def env_of(self, instance: str) -> dict[str, str]:
        """Returns its container's variables, with those that Vast adds."""
        found = self.truth(instance)
        own = {"CONTAINER_ID": instance, "CONTAINER_API_KEY": found.own_key}
        return found.env | own | {"VAST_CONTAINERLABEL": f"C.{instance}"}

    def running_cost_of(self, instance: str) -> Decimal:
        """Returns all that it has cost, but for its disk while its compute did not bill."""
        with self._instance(instance) as found:
            cost = found.cost(0, self._account.now)
            hours = found.phases.seconds_in(("running",), 0, self._account.now) / HOUR
            return cost.gpu + cost.bwd + cost.bwu + found.disk_per_hour * hours

    def _find_key(self, name: str) -> Key | None:
        number = name.rpartition("-")[2]
        own = self._account.instances.get(int(number)) if number.isdecimal() else None
        if own and own.own_key == name and own.phases.now != "gone":
            return self._keys.setdefault(name, Key(name, self._account, instance=own.id))
        return None if own else self._keys.get(name)

    @contextmanager
    def _present(self) -> Iterator[Account]:
        with self.lock:
            self._account.catch_up()
            yield self._account
        self._announce()

    @contextmanager
    def _instance(self, instance: str) -> Iterator[Instance]:
        with self._present() as account:
            yield account.instances[int(instance)]

    def _announce(self) -> None:
        started, self._account.started = self._account.started, []
        for instance in started:
            if self.on_start:
                self.on_start(str(instance))
