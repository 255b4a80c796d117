"""Heights from times and times from heights."""

import time


class BlockClock:
    def __init__(self, height: int, block_seconds: float) -> None:
        self.block_seconds = block_seconds
        self._first_height = height
        self._started = time.time()
        self._halts: list[tuple[int, float]] = []

    def height_now(self) -> int:
        # Rounded first, so that a float's last digit cannot hold a block back.
        blocks = round((time.time() - self._started) / self.block_seconds, 5)
        return self._first_height + int(blocks)

    def time_of(self, height: int) -> float:
        halted = sum(seconds for last, seconds in self._halts if height <= last)
        return self._started + (height - self._first_height) * self.block_seconds - halted

    def halt_after(self, height: int, seconds: float) -> None:
        """Moves that block and all before it into the past; later ones keep their times."""
        self._halts.append((height, seconds))
