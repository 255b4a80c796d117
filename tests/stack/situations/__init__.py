"""Situations that cause each kind of finding and alert, and the remedies that it must offer.

A remedy is written as its steps, joined by "+". Read-only steps are left out.
"""

from tests.stack.situations import guard, money, state, vast, work
from tests.stack.situations.scene import SITUATIONS, WORK, Scene

__all__ = ["SITUATIONS", "WORK", "Scene", "guard", "money", "state", "vast", "work"]
