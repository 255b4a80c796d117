"""A RunPod account in the config, and what the guard tells its owner to do."""

import shlex
from decimal import Decimal
from typing import ClassVar

from pydantic import JsonValue

from leaseguard.model import advice
from leaseguard.model.config import Endpoint
from leaseguard.model.errors import BadInput
from leaseguard.model.money import UsdOrZero
from leaseguard.model.provider import Traits
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental
from leaseguard.model.times import SECOND
from leaseguard.providers.key_pairs import KeyPairAccount

PATHS = {"pod": "/pods", "queued_pod": "/queued-pods", "volume": "/network-volumes"}
_CONSOLE = "https://console.runpod.io"
_MOST_VARIABLES = 40  # RunPod takes 50, and `pod_env` needs the rest.


class RunPodAccount(KeyPairAccount):
    traits: ClassVar[Traits] = Traits(
        name="runpod",
        title="RunPod",
        rental_noun="pod",
        id_noun="id",
        funds_noun="credit",
        has_numeric_ids=False,
        close_lead=10 * SECOND,  # This is time for a cold start and the call.
        close_takes=2 * SECOND,
        close_gap=0.5 * SECOND,  # RunPod allows 180 calls a minute for everything.
        shows_after=0 * SECOND,
        rentals_a_fast_look=2000,
        has_services=False,
        can_stop=True,
        stop_keeps_all=False,
        bills_traffic=False,
        starts_by_itself=False,
        deadline_by="agent",
        can_halt=False,
        dates_starts=True,
        dates_ends=False,
        tells_who_ended=False,
        restarts_under_same_id=True,
        bill="hourly",
        has_telemetry=True,
        ends_all_at_zero=True,
        finds_by_manifest=False,
        launches_in_two_steps=False,
    )

    endpoint: Endpoint = "https://api.runpod.io/v2"
    other_usd_per_hour: UsdOrZero = Decimal(0)  # This is expected spend, such as serverless.

    @property
    def expected_other_usd_per_hour(self) -> Decimal:
        return self.other_usd_per_hour

    def check_launch(self, spec: JsonValue, job_id: str) -> None:
        pod = spec if isinstance(spec, dict) else {}
        env = pod.get("env", {})
        if not pod.keys() & {"image", "templateId"} or len(pod.keys() & {"gpu", "cpu"}) != 1:
            raise BadInput("launch: runpod: needs image or templateId, and one of gpu and cpu")
        if "queue" in pod:
            why = "a resume must know at once if there is stock"
            raise BadInput(f"launch: runpod: remove queue; {why}")
        if not isinstance(env, dict) or len(env) > _MOST_VARIABLES:
            most = f"{_MOST_VARIABLES} entries at most"
            raise BadInput(f"launch: runpod: env must be an object of {most}")

    def agent_env(self) -> dict[str, str]:
        return {"LEASEGUARD_RUNPOD_ENDPOINT": self.endpoint}

    def close_command(self, rental: Rental, keep_disk: bool) -> str:
        path = f"{PATHS[rental.kind]}/{rental.id}"
        calls = [self._curl("PATCH", path, '{"locked": false}')] if rental.locked else []
        if keep_disk:
            calls.append(self._curl("POST", f"{path}/action", '{"action": "stop"}'))
        else:
            calls.append(self._curl("DELETE", path))
        return " && ".join(calls)

    def low_funds(self, name: str, needed: str, is_spent: bool) -> tuple[str, tuple[Remedy, ...]]:
        add = advice.offer(f"Add {needed} or more of credit at {_CONSOLE}/user/billing.")
        return super().low_funds(name, needed, is_spent)[0], (add, advice.watch())

    def find_other_spend(self) -> Remedy:
        return advice.offer(f"Look for serverless workers at {_CONSOLE}/serverless.")

    def _curl(self, method: str, path: str, body: str = "") -> str:
        """Names the key by the variable in the config that `leaseguard init` writes."""
        data = f" -H 'Content-Type: application/json' -d '{body}'" if body else ""
        url = shlex.quote(self.endpoint + path)
        return f'curl -X {method} -H "Authorization: Bearer $RUNPOD_WRITE_KEY"{data} {url}'
