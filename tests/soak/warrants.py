"""Promise 1: what allows a rental to be closed now, by the owner's calls and the true spend."""

import time

from tests.soak.owner import SNAPSHOT_SECONDS, TENANT_CAP

ORPHAN_AFTER = 180
TOGETHER = 60  # Rentals whose runtimes end this close to each other are ended together.
EARLY = {"render": 15, "agents": 55}  # the lead, the timer's slack, and on Akash two blocks


class Warrants:
    def __init__(self, world, truth, claims, owner):
        self.world, self.truth, self.claims, self.owner = world, truth, claims, owner

    def of(self, rented):
        wish = rented.wish
        found = {
            "call": rented.close_asked,
            "orphan": self._is_orphan(rented),
            "locked deposit": self._is_locked_deposit(rented),
        }
        if wish:
            saving = SNAPSHOT_SECONDS if wish.method else 0
            found |= {call: wish.wants(call) for call in ("finish", "discard", "pause", "resume")}
            is_at_limit = self._near_limit(rented, EARLY[wish.account])
            found["hard limit"] = wish.hard and is_at_limit
            can_stop = rented.account == "render" and rented.has_disk
            found["stop"] = not wish.method and can_stop and is_at_limit
            # A pause may be called off only by a raise of more than 30 seconds.
            found["limit"] = wish.method and self._near_limit(
                rented, EARLY[wish.account] + saving + 30
            )
        return {name for name, holds in found.items() if holds}

    def _near_limit(self, rented, seconds):
        wish = rented.wish
        running = [r for r in wish.rentals if r.billing or self.claims.meters(r)]
        spend = self._most_spent(wish) + seconds * sum(rented.rate for rented in running)
        if wish.tenant and self.claims.jobs[wish.id].granted_usd is not None:
            others = (w for w in self.truth.wishes.values() if w.tenant and w is not wish)
            if spend + sum(max(w.caps[1], self._most_spent(w)) for w in others) >= TENANT_CAP:
                return True
        longest = max(map(self._most_seconds, wish.rentals if wish.method else [rented]))
        return spend >= wish.caps[0] or longest + seconds + TOGETHER >= wish.runtimes[0]

    def _most_spent(self, wish):
        return sum(rented.rate * self._most_seconds(rented) for rented in wish.rentals)

    def _most_seconds(self, rented):
        """RunPod does not date an end, so a pod counts until a read has shown it."""
        if rented.billing or self.claims.meters(rented):
            return time.time() - rented.created_at
        until = max(rented.stopped_at, self.claims.metered_until.get(rented.id, 0))
        return max(until - rented.created_at, 0)

    def _is_orphan(self, rented):
        wish, inventories = rented.wish, self.owner.inventories.get(rented.account, [[]])
        claimed = (wish and rented.told and not wish.wants("finish")) or all(
            rented.id in ids for ids in inventories
        )
        old = time.time() - rented.created_at >= ORPHAN_AFTER - 6
        return old and not claimed and self._rule_allows(rented, "orphans")

    def _is_locked_deposit(self, rented):
        idle = rented.account == "agents" and not rented.billing
        return idle and self._rule_allows(rented, "locked_deposits")

    def _rule_allows(self, rented, rule):
        if rented.protected or self.world.settings["accounts"][rented.account].get(rule) != "close":
            return False
        return any(
            rented.id in line and "will close it" in line
            for email in self.world.topic.emails
            if time.time() - email.at >= ORPHAN_AFTER / 3 - 10
            for line in email.body.splitlines()
        )
