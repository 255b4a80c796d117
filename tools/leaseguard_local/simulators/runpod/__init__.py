"""RunPod's REST API v2, as its documents and recordings describe it."""

from leaseguard_local.simulators.runpod.api.access import READ_KEY, WRITE_KEY
from leaseguard_local.simulators.runpod.simulator import RunPodSimulator

__all__ = ["READ_KEY", "WRITE_KEY", "RunPodSimulator"]
