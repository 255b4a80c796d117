"""A Vast.ai account in the config, and what the guard tells its owner to do."""

import shlex
from decimal import Decimal
from typing import ClassVar

from pydantic import JsonValue

from leaseguard.model import advice
from leaseguard.model.config import Endpoint
from leaseguard.model.provider import Traits
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental
from leaseguard.model.times import SECOND
from leaseguard.providers.key_pairs import KeyPairAccount
from leaseguard.providers.vast.launch import VastLaunch

_CONSOLE = "https://cloud.vast.ai"


class VastAccount(KeyPairAccount):
    traits: ClassVar[Traits] = Traits(
        name="vast",
        title="Vast.ai",
        rental_noun="instance",
        id_noun="instance id",
        funds_noun="credit",
        has_numeric_ids=True,
        close_lead=80 * SECOND,  # A stop takes a minute to show, and may bill until then.
        close_takes=3 * SECOND,
        close_gap=1.5 * SECOND,  # Vast takes one stop a second.
        shows_after=65 * SECOND,
        rentals_a_fast_look=100,  # A page of 25 takes a second.
        has_services=False,
        can_stop=True,
        stop_keeps_all=True,
        bills_traffic=True,
        starts_by_itself=True,
        deadline_by="agent",
        can_halt=False,
        dates_starts=False,
        dates_ends=False,
        tells_who_ended=False,
        restarts_under_same_id=True,
        bill="running",
        has_telemetry=True,
        ends_all_at_zero=True,
        finds_by_manifest=False,
        launches_in_two_steps=False,
    )

    endpoint: Endpoint = "https://console.vast.ai"

    def check_launch(self, spec: JsonValue, job_id: str) -> None:
        VastLaunch.of(spec)

    def launch_warnings(self, spec: JsonValue) -> list[str]:
        if VastLaunch.of(spec).create.get("runtype", "args") == "args":
            return []
        return [
            "With that runtype, Vast.ai does not run the image's entrypoint. Start the agent from "
            "`onstart`, or the job cannot be saved."
        ]

    def traffic_price(self, spec: JsonValue) -> Decimal:
        return VastLaunch.of(spec).max_usd_per_gb

    def agent_env(self) -> dict[str, str]:
        return {"LEASEGUARD_VAST_ENDPOINT": self.endpoint}

    def close_command(self, rental: Rental, keep_disk: bool) -> str:
        """Names the key by the variable in the config that `leaseguard init` writes."""
        path = f"volumes/?id={rental.id}" if rental.is_storage else f"instances/{rental.id}/"
        body = """ -H 'Content-Type: application/json' -d '{"state": "stopped"}'""" * keep_disk
        return (
            f'curl -X {"PUT" if keep_disk else "DELETE"} -H "Authorization: Bearer $VAST_WRITE_KEY"'
            f"{body} {shlex.quote(f'{self.endpoint}/api/v0/{path}')}"
        )

    def low_funds(self, name: str, needed: str, is_spent: bool) -> tuple[str, tuple[Remedy, ...]]:
        add = advice.offer(f"Add {needed} or more of credit at {_CONSOLE}/billing.")
        return super().low_funds(name, needed, is_spent)[0], (add, advice.watch())
