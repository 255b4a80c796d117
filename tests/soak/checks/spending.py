"""Promises 3 and 6: a job's range contains its true spend, and hard limits hold or page."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from leaseguard.budgets.rules import ranges
from leaseguard.model.account import Reading
from leaseguard.status.rules.documents import job_status
from tests.soak.actors.owner import SNAPSHOT_SECONDS
from tests.soak.faults import HARMLESS, IN_AWS, KINDS
from tests.soak.truth import spent_by

LOOK_EVERY = 60
LEAD = {"render": 10, "agents": 40, "spot": 80}
TRAFFIC_LAG = 150  # Vast shows it up to 105 s late, and a look follows.
CHARGES_LAG = 600  # Only the charges show the last traffic of an instance that has left its job.
PAGED_WITHIN = 120
RECOVERY = 150  # This covers a transaction's life, a retry's longest wait and the close.
# After a hold, a job needs time to save and then to close.
TIME_TO_SAVE = SNAPSHOT_SECONDS + 180 + LEAD["agents"]
ROUNDING = 0.0005  # The simulators keep whole milliseconds, and whole micro-units.
VAST_ROUNDING = 0.002  # Its charges are rounded to a tenth of a cent for each item.
CENT = 0.01
_GUARD_DOWN = (*IN_AWS, "lagging index", "guard down")
_PAGES_FOR_ALL = ("hold", "cannot_close", "unreadable")


@dataclass
class Overrun:
    excused_until: float = 0  # A launch came too late to be ended in time.
    excused_usd: float = 0
    unpaged_for: float = 0
    since: float = 0  # The job was last within its cap at this time.


def _is_undated_at_a_months_end(rented, job):
    """No read saw the instance, so nothing shows on which side of midnight it ran."""
    line = job.rental(rented.id)
    return bool(line and line.kind is None) and (job.created_at.day, job.created_at.hour) == (1, 0)


def _ran_between_looks(rented, job):
    """The instance returned after its job's finish, and was stopped before a look could see it."""
    has_returned = job.state == "finished" and rented.started_at > job.state_since.timestamp()
    return has_returned and 0 <= rented.stopped_at - rented.started_at < LOOK_EVERY


class Spending:
    def __init__(self, truth, claims, faults, story):
        self.truth, self.claims, self.faults, self.story = truth, claims, faults, story
        self.require, self._overruns = story.require, defaultdict(Overrun)

    def launched(self, rented):
        """Allows time for a look and a close, because the guard cannot prevent a launch."""
        if rented.wish:
            self._allow_a_close(rented.wish, rented.account)

    def _allow_a_close(self, wish, account):
        self._overruns[wish.id].excused_until = time.time() + LOOK_EVERY + LEAD[account] + 5

    def step(self, seconds):
        for wish in self.truth.wishes.values():
            if job := self.claims.jobs.get(wish.id):
                self.check_range(wish, job)
                self._check_taken_in(wish, job)
                self.check_limits(wish, seconds)

    def check_range(self, wish, job):
        has_returned = job.state == "finished" and any(
            self._is_unseen(r, job) for r in wish.rentals
        )
        leaving = (self.truth.rentals[pod.id] for pod in job.origin.pods) if job.origin else ()
        if wish.was_lied_about or has_returned or any(r.runs > 1 for r in leaving):
            return
        shown, true = ranges.of(job, self._reading(job), datetime.now(UTC)), self._true_usd(wish)
        least, most = float(shown.least_usd), float(shown.most_usd or "inf")
        slack = VAST_ROUNDING * sum(r.account == "spot" for r in wish.rentals) + ROUNDING
        carried = sum(r.traffic_carried + r.unseen_stops * r.rate for r in wish.rentals)
        holds = least - slack - carried <= true <= most + slack + self._unreported_usd(wish)
        self.require(holds, 3, f"{wish.id} has spent ${true:.4f}, not ${least:.4f} to ${most:.4f}")
        self.story.counts["ranges over $1 wide"] += most - least > 1

    def _is_unseen(self, rented, job):
        """Says whether the instance has returned, and neither a read nor the bill has shown it."""
        if rented.account != "spot" or self.claims.meters(rented):
            return False
        record, read_at = self.claims.records.get(rented.id), self._reading(job).read_at
        is_unread = read_at is None or read_at.timestamp() < rented.stopped_at
        is_pending = is_unread or bool(record and record.charges) or _ran_between_looks(rented, job)
        return rented.billing or (rented.started_at > job.state_since.timestamp() and is_pending)

    def check_settled(self):
        for wish in self.truth.wishes.values():
            # No bill splits an hour, nor Vast's a month, so only the range holds for such a job.
            shares_a_bill = any(r.is_left and r.spent > r.spent_for_job for r in wish.rentals)
            instances = [r for r in wish.rentals if r.account == "spot"]
            shares_a_bill |= any(r.spent_last_month or r.spent > r.spent_for_job for r in instances)
            job = self.claims.jobs.get(wish.id)
            shares_a_bill |= any(job and _is_undated_at_a_months_end(r, job) for r in instances)
            shares_a_bill |= any(job and _ran_between_looks(r, job) for r in instances)
            if job and not shares_a_bill:
                shown = job_status(job, self._reading(job), (), datetime.now(UTC))
                said, true = float(shown.spent_usd), self._true_usd(wish)
                self.require(
                    abs(said - true) < CENT / 2 + VAST_ROUNDING * len(instances),
                    3,
                    f"{wish.id} was billed ${true:.4f}, not ${said:.4f}",
                )
                self.story.counts["jobs settled"] += true > 0

    def check_limits(self, wish, seconds=0):
        if not wish.hard or wish.wants("finish"):  # Promise 4 covers a job that is being finished.
            return
        overrun, now = self._overruns[wish.id], time.time()
        # A pod that its job is leaving is under no limit, unless the job turns back.
        origin = (job := self.claims.jobs.get(wish.id)) and job.origin
        leaving = [self.truth.rentals[pod.id] for pod in origin.pods] if origin else []
        counted = [r for r in wish.rentals if r.is_known and not (r in leaving and r.runs > 1)]
        if len(counted) < sum(r.is_known for r in wish.rentals):
            self._allow_a_close(wish, origin.account)
        over = spent_by(wish, counted) - wish.caps[1]
        if self._unreported_usd(wish):
            self._allow_a_close(wish, "spot")
        can_act = self._calm_for(wish) >= RECOVERY and now > overrun.excused_until
        can_act = can_act and not wish.was_lied_about
        if wish.method:
            can_act = can_act and self.faults.calm_for(["hold"]) >= TIME_TO_SAVE

        own = (r for r in counted if not r.is_left)
        for rented in (r for r in own if r.billing and can_act):
            ran = rented.seconds_billed - LOOK_EVERY * (rented.runs - 1)
            if self._was_paged(wish, 0, ["uncertain_spend"]):  # Its earlier runs ended unseen.
                ran = min(ran, now - rented.started_at)
            self.require(ran <= wish.runtimes[1], 6, f"{rented.id} ran for {ran:.0f} s")

        if over <= ROUNDING:
            overrun.since, overrun.excused_usd, overrun.unpaged_for = now, 0, 0
            return
        self.story.counts["steps past a hard cap"] += 1
        if not can_act or self._was_paged(wish, 0, ["uncertain_spend"]):
            overrun.excused_usd = over
        self.require(
            over <= overrun.excused_usd + ROUNDING, 6, f"{wish.id} is ${over:.3f} over its cap"
        )

        if not (wish.was_lied_about or self._was_paged(wish, overrun.since - 20 * 60)):
            is_shown = over > self._unreported_usd(wish)
            overrun.unpaged_for += seconds * (is_shown and self._could_page(wish))
            self.require(
                overrun.unpaged_for <= PAGED_WITHIN, 6, f"{wish.id} is over its cap unpaged"
            )

    def _check_taken_in(self, wish, job):
        """Checks that each rental becomes known, since an unknown one escapes the checks above."""
        unknown = (r for r in wish.rentals if r.billing and r.told and not r.is_known)
        for rented in (each for each in unknown if each.account == job.account):
            waited = min(time.time() - rented.started_at, self._calm_for(wish))
            is_late = waited > 2 * LOOK_EVERY + 10 and job.state != "finished"
            self.require(not is_late, 6, f"{rented.id} bills, and {wish.id} has not taken it in")

    def _reading(self, job):
        stored = self.claims.readings.get((job.account, "reconcile_leases"))
        return stored or Reading(account=job.account, judged_by="reconcile_leases")

    def _true_usd(self, wish):
        return spent_by(wish, (rented for rented in wish.rentals if rented.is_known))

    def _unreported_usd(self, wish):
        """Returns the traffic that Vast need not have shown to the guard yet."""
        calm = self.faults.calm_for([kind for kind in KINDS if kind not in HARMLESS["spot"]])
        for rented in wish.rentals:
            lag = TRAFFIC_LAG if rented.billing else CHARGES_LAG
            if calm > lag:
                rented.transfers_shown = sum(time.time() - at > lag for at, _ in rented.transfers)
        return sum(usd for r in wish.rentals for _, usd in r.transfers[r.transfers_shown :])

    def _calm_for(self, wish):
        return self.faults.calm_for([kind for kind in KINDS if kind not in HARMLESS[wish.account]])

    def _could_page(self, wish):
        """Says whether the guard could page. It cannot if it is dead or cannot read the rentals."""
        is_metered = all(self.claims.meters(r) == r.billing for r in wish.rentals if r.is_known)
        return self.faults.calm_for(_GUARD_DOWN) > LOOK_EVERY and (
            is_metered or self._calm_for(wish) > 0
        )

    def _was_paged(self, wish, since, kinds=None):
        for event in self.claims.pages:
            kind = event.evidence.get("kind")
            is_about = event.job == wish.id or (kind in _PAGES_FOR_ALL and not kinds)
            if is_about and event.at.timestamp() >= since and (kinds is None or kind in kinds):
                return True
        return False
