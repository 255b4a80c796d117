"""Vast.ai's API on loopback, written from its documents and from public reports."""

from leaseguard_local.simulators.vast.access import READ_KEY, WRITE_KEY
from leaseguard_local.simulators.vast.simulator import VastSimulator

__all__ = ["READ_KEY", "WRITE_KEY", "VastSimulator"]
