"""The conversion between heights and times."""

import time


class BlockClock:
    def __init__(self, height: int, block_seconds: float) -> None:
        self.block_seconds = block_seconds
        self._first_height = height
        self._started = time.time()
        self._halts: list[tuple[int, float]] = []
        self._lowest = 0

    def height_now(self) -> int:
        # Rounding first keeps a float's last digit from delaying a block.
        blocks = round((time.time() - self._started) / self.block_seconds, 5)
        return max(self._first_height + int(blocks), self._lowest)

    def time_of(self, height: int) -> float:
        halted = sum(seconds for last, seconds in self._halts if height <= last)
        return self._started + (height - self._first_height) * self.block_seconds - halted

    def halt_after(self, height: int, seconds: float) -> None:
        """Moves that block and all before it into the past; later ones keep their times."""
        self._halts.append((height, seconds))

    def halt_now(self, seconds: float) -> None:
        """Delays the next block by `seconds`. The blocks so far keep their times."""
        self._lowest = self.height_now()
        self._started += seconds
        self.halt_after(self._lowest, seconds)
