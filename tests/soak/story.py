"""What happened in one seed: a trace for people, and counts of what it reached."""

import time
from collections import Counter


class Story:
    def __init__(self):
        self.lines, self.counts, self.violations = [], Counter(), []

    def note(self, text):
        self.lines.append(f"{time.strftime('%H:%M:%S', time.gmtime(time.time()))}  {text}")

    def tell(self, what, detail=""):
        self.counts[what] += 1
        self.note(f"{what} {detail}".strip())

    def require(self, holds, promise, otherwise):
        self.counts[f"checks of promise {promise}"] += 1
        if not holds:
            self.violations.append(f"promise {promise}: {otherwise}")
            self.note(f"VIOLATION of {self.violations[-1]}")
