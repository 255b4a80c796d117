"""What Vast.ai's market and its hosts do: offers, higher bids, taken GPUs and traffic."""

import time

from tests.harness.world import MINUTE

HOURLY, USD_A_GB = 16, "0.04"


class Market:
    def __init__(self, world, truth, chance, story):
        self.vast, self.truth, self.chance, self.story = world.vast, truth, chance, story
        self.timeline, self.offers = world.timeline, []
        self.vast.settings.stop_takes = chance.choice((0, 0, 30))
        self.vast.settings.contract_lags = chance.random() < 0.5
        self.vast.settings.queue_is_shown = chance.random() < 0.5
        self.vast.settings.stop_ends_waiting = chance.random() < 0.7
        self.stock(True)

    def stock(self, is_there):
        if is_there:
            self.offers = [self.vast.add_offer(HOURLY, per_gb=USD_A_GB) for _ in range(20)]
        while self.offers and not is_there:
            self.vast.take_offer(self.offers.pop())

    def act_once(self):
        self.truth.look()
        if own := [r for r in self.truth.rentals.values() if r.account == "spot" and r.is_open]:
            rented = self.chance.choice(own)
            if not rented.billing:
                self._take_gpus(rented)
            elif self.vast.truth(rented.id).bid and self.chance.random() < 0.5:
                self._outbid(rented)
            else:
                self._transfer(rented)

    def _transfer(self, rented):
        gigabytes = self.chance.choice((1, 5, 20))
        self.story.tell("market: traffic", f"{gigabytes} GB of {rented.id}")
        self.vast.transfer(rented.id, up_gb=gigabytes)
        rented.transfers.append((time.time(), gigabytes * float(USD_A_GB)))
        self.truth.look()

    def _outbid(self, rented):
        self.story.tell("market: outbid", rented.id)
        self.vast.outbid(rented.id)
        self.truth.look()
        self._free_later(rented)

    def _take_gpus(self, rented):
        if rented.stopped_at and self.vast.truth(rented.id).offer.is_free:
            self.story.tell("market: GPUs taken", rented.id)
            self.vast.take_gpus(rented.id)
            self._free_later(rented)

    def _free_later(self, rented):
        def free():
            self.truth.look()
            was_billing, rented.is_returning = rented.billing, True
            self.story.note(f"market: the GPUs of {rented.id} are free")
            self.vast.free_gpus(rented.id)
            self.truth.look()
            rented.is_returning = False
            self.story.counts["instances that start themselves"] += rented.billing > was_billing

        self.timeline.after(self.chance.uniform(20, 6 * MINUTE), free)
