"""The client against the real API."""

import re
from pathlib import Path

import pytest

from leaseguard.api.routes import ROUTES
from leaseguard.runtime import paging
from leaseguard_client import Client, Refused
from leaseguard_client import client as source
from leaseguard_local.simulators.server import Fault
from tests.cli.driver import logged_in

gateway = pytest.fixture(logged_in, autouse=True)


def test_lists_come_whole_however_many_pages_they_take(world, gateway, monkeypatch):
    guard = Client.from_environment()
    guard.set_tenant("acme", monthly_cap_usd=1000)
    for number in range(4):
        guard.register(f"job-{number}", account="render", kind="batch", cap_usd=5, tenant="acme")
        world.runpod.create_pod(status="EXITED", volume=100)
    guard.finish("job-0")
    world.passes()

    def read():
        return guard.status(), guard.findings(), guard.report(), guard.tenant("acme")

    whole, calls = read(), len(gateway.requests)
    monkeypatch.setattr(paging, "MOST_PAGE_BYTES", 700)
    assert read() == whole
    assert len(gateway.requests) - calls >= 8
    assert len(guard.jobs()) == len(guard.unfinished_jobs()) + 1 == 4


def test_a_lost_answer_registers_once_and_a_refusal_says_why(world, gateway):
    gateway.faults.append(Fault("PUT", drop=True, after_effect=True, times=1))
    guard = Client.from_environment()
    job = guard.register("render-1", account="render", kind="batch", cap_usd="0.000001")
    assert (job.pod_env["LEASEGUARD_JOB"], len(world.events("job.admitted"))) == ("render-1", 1)
    with pytest.raises(Refused, match="cap_usd: job render-1 was registered with other values"):
        guard.register("render-1", account="render", kind="batch", cap_usd=9)


def test_the_client_knows_every_route_that_a_token_can_reach():
    words = set(re.findall(r'"/?([a-z-]+)"', Path(source.__file__).read_text()))
    of_the_page = re.compile(r"/v1/(page.*|sign-out|tenants/.*/raise)")
    routes = [r for r in ROUTES if r.scope in ("read", "jobs", "admin")]
    paths = [r.path for r in routes if not of_the_page.fullmatch(r.path)]
    assert {word for path in paths for word in re.findall(r"/([a-z-]+)\b", path)} <= words
