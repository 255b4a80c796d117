"""The Akash chain's REST API and the Console API, as their documents and sources describe them."""

from .addresses import OWNER, PROVIDER
from .console import Console
from .errors import Rejected
from .node import Node
from .simulator import AkashSimulator

__all__ = ["OWNER", "PROVIDER", "AkashSimulator", "Console", "Node", "Rejected"]
