"""One way or more into each kind of finding and each alert, and the remedies that it must offer.

A remedy is written as its steps, joined by "+". Those that only look are left out.
"""

from tests.stack.situations import guard, money, state
from tests.stack.situations.scene import SITUATIONS, WORK, Scene

__all__ = ["SITUATIONS", "WORK", "Scene", "guard", "money", "state"]
