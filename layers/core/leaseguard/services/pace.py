"""Spacing out messages, so that a service never has to refuse one."""

import threading
import time
from typing import NamedTuple


class Rate(NamedTuple):
    messages: int
    seconds: float


class Pace:
    def __init__(self, *rates: Rate) -> None:
        self._rates = rates
        self._lock = threading.Lock()
        self._turns: list[float] = []

    def take_turn(self, patience: float = float("inf")) -> bool:
        """Waits for a turn, or returns False at once if that is over `patience` seconds away."""
        with self._lock:
            now = time.time()
            full = (rate for rate in self._rates if len(self._turns) >= rate.messages)
            turn = max([now, *(self._turns[-rate.messages] + rate.seconds for rate in full)])
            if turn - now > patience:
                return False
            self._turns = [*self._turns, turn][-max(rate.messages for rate in self._rates) :]
        if turn > now:
            time.sleep(turn - now)
        return True
