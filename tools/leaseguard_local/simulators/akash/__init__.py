"""The Akash chain's REST API and the Console API, as their documents and sources describe them."""

from leaseguard_local.simulators.akash.addresses import OWNER, PROVIDER
from leaseguard_local.simulators.akash.console.server import Console
from leaseguard_local.simulators.akash.errors import Rejected
from leaseguard_local.simulators.akash.node import Node
from leaseguard_local.simulators.akash.simulator import AkashSimulator

__all__ = ["OWNER", "PROVIDER", "AkashSimulator", "Console", "Node", "Rejected"]
