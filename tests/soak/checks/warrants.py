"""Promise 1: what allows a rental to be closed now, by the owner's calls and the true spend."""

import time

from tests.soak.actors.owner import SNAPSHOT_SECONDS, TENANT_CAP
from tests.soak.faults import HARMLESS, KINDS
from tests.soak.truth import spent_by

ORPHAN_AFTER = 180
TOGETHER = 60  # Rentals whose runtimes end this close to each other are ended together.
# This covers the lead, the timer's slack and, on Akash, two blocks.
EARLY = {"render": 15, "agents": 55, "spot": 85}


SECONDS_A_CLOSE = {"render": 0.5, "agents": 0.5, "spot": 1.5}
UNCERTAIN_SHARE = 0.05
JUST_BEGUN, BETWEEN_LOOKS = 30, 130
UNDATED = 195  # Each start and stop on Vast may leave this many seconds in doubt.
FRESH_READ = 20  # A read that timed out is at most this old when the guard commits to close.


class Warrants:
    def __init__(self, world, truth, claims, owner, idlers, faults):
        self.idlers, self.faults = idlers, faults
        self.world, self.truth, self.claims, self.owner = world, truth, claims, owner

    def of(self, rented):
        wish = rented.wish
        found = {
            "call": rented.close_asked,
            "orphan": self._is_orphan(rented),
            "locked deposit": self._is_locked_deposit(rented),
        }
        if rented.use:
            found |= self.idlers.warrants(rented, FRESH_READ, EARLY["render"])
        if wish:
            saving = SNAPSHOT_SECONDS if wish.method else 0
            found |= {call: wish.wants(call) for call in ("finish", "discard", "pause", "resume")}
            is_reclaimed = any(each.is_reclaimed and each.billing for each in wish.rentals)
            found["move"] = wish.wants("move") or (wish.recovers and is_reclaimed)
            is_dead = rented.account == "agents" and not rented.billing
            found["dead deposit"] = is_dead and (wish.recovers or wish.wants("move"))
            is_unwanted = rented.is_left or wish.wants("finish")
            found["returned"] = rented.account == "spot" and rented.runs > 1 and is_unwanted
            is_at_limit = self._near_limit(rented, EARLY[wish.account])
            found["hard limit"] = wish.hard and is_at_limit
            can_stop = rented.can_stop and rented.has_disk
            found["stop"] = not wish.method and can_stop and is_at_limit
            # A pause may be called off only by a raise of more than 30 seconds.
            found["limit"] = wish.method and self._near_limit(
                rented, EARLY[wish.account] + saving + 30
            )
        return {name for name, holds in found.items() if holds}

    def _near_limit(self, rented, seconds):
        wish = rented.wish
        running = [r for r in wish.rentals if r.billing or self._counts_as_running(r)]
        seconds += SECONDS_A_CLOSE[wish.account] * (len(running) - 1)
        spend = self._counted(wish) + seconds * sum(rented.rate for rented in running)

        if wish.tenant and self.claims.jobs[wish.id].spend.granted_usd is not None:
            others = (w for w in self.truth.wishes.values() if w.tenant and w is not wish)
            held = sum(max(w.caps[1], self._counted(w)) for w in others)
            if spend + held >= TENANT_CAP * (1 - UNCERTAIN_SHARE):
                return True

        longest = max(map(self._seconds_run, wish.rentals if wish.method else [rented]))
        is_spent = spend >= wish.caps[0] or wish.was_lied_about
        return is_spent or longest + seconds + TOGETHER >= wish.runtimes[0]

    def _counted(self, wish):
        """Returns the true spend plus all that promise 3 lets the guard add to it."""
        pods = [r for r in wish.rentals if r.can_stop]
        unsure = wish.caps[1] * UNCERTAIN_SHARE * bool(pods or any(r.ran_dry for r in wish.rentals))
        if all(time.time() - r.started_at < JUST_BEGUN for r in wish.rentals if r.billing):
            unsure = max(unsure, sum(2 * r.runs * r.rate * BETWEEN_LOOKS for r in pods))
        unsure += sum(r.traffic_carried for r in pods)
        unsure += sum(2 * r.runs * r.rate * UNDATED for r in pods if r.account == "spot")

        unseen = (r for r in wish.rentals if self._counts_as_running(r))
        phantom = sum(r.last_arrears + r.rate * (time.time() - r.stopped_at) for r in unseen)
        return (
            spent_by(wish, wish.rentals) + sum(r.arrears for r in wish.rentals) + unsure + phantom
        )

    def _counts_as_running(self, rented):
        """Says whether it ended unseen just before the guard committed to close."""
        if rented.billing or not self.claims.meters(rented):
            return False
        harmful = [kind for kind in KINDS if kind not in HARMLESS[rented.account]]
        return min(self.faults.calm_for(harmful), time.time() - rented.stopped_at) < FRESH_READ

    def _seconds_run(self, rented):
        """Counts an end between two looks at its best estimate, and a halt as running time."""
        if rented.account == "agents" or self._counts_as_running(rented):
            return time.time() - rented.created_at
        doubt = UNDATED * (2 * rented.runs - rented.billing) * (rented.account == "spot")
        return rented.seconds_billed + max(BETWEEN_LOOKS * (rented.runs - rented.billing), doubt)

    def _is_orphan(self, rented):
        wish, inventories = rented.wish, self.owner.inventories.get(rented.account, [[]])
        claimed = (wish and rented.told and not wish.wants("finish")) or all(
            rented.id in ids for ids in inventories
        )
        old = time.time() - rented.created_at >= ORPHAN_AFTER - 6
        return old and not claimed and not rented.use and self._rule_allows(rented, "orphans")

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
