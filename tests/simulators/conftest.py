import httpx
import pytest
import time_machine

from leaseguard_local.simulators.runpod import WRITE_KEY, RunPodSimulator


@pytest.fixture
def clock(request):
    with time_machine.travel(request.module.START, tick=False) as traveller:
        yield traveller


@pytest.fixture
def runpod(clock):
    with RunPodSimulator() as simulator:
        yield simulator


@pytest.fixture
def api(runpod):
    headers = {"authorization": f"Bearer {WRITE_KEY}"}
    with httpx.Client(base_url=runpod.endpoint, headers=headers, trust_env=False) as client:
        yield client
