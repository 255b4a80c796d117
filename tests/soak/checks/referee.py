"""The promises, checked against the simulators while a seed runs."""

import time

from tests.harness.world import MINUTE
from tests.soak.actors.owner import MOST_RECOVERIES, TENANT_CAP
from tests.soak.checks.erasures import Erasures
from tests.soak.checks.spending import RECOVERY, Spending
from tests.soak.faults import IN_AWS, KINDS

TOP_UP_TO, RESERVE, DAILY_LIMIT = 12 * MINUTE, 5, 40
RESTING = ("paused", "budget_exceeded", "lost", "finished")
LOSES_STATE = {"discard", "hard limit", "resume", "call", "orphan", "begun after the finish"}
LOSES_STATE |= {"returned"}  # It is only stopped, and its job has gone on without it.
CENT = 0.01


class Referee:
    def __init__(self, world, truth, claims, warrants, faults, workloads, bucket, story):
        self.world, self.truth, self.claims, self.warrants = world, truth, claims, warrants
        self.faults, self.workloads, self.story = faults, workloads, story
        self.bucket, self.require = bucket, story.require
        self.erasures = Erasures(world, truth, claims, workloads, story)
        self.spending = Spending(truth, claims, faults, story)
        self.new_month = False
        # This has each rental's true warrants when the guard committed to close.
        self._warranted = {}
        # This is in uact, since a sum of floats would pass the limit by rounding.
        self._deposited = 0
        truth.on_launch, truth.on_start = self._launch, self._start
        truth.on_guards_close, truth.on_deposit = self._close, self._deposit
        claims.on_job, claims.on_record = self._job_stored, self._record_stored

    def step(self, seconds):
        self.truth.glance()
        self.spending.step(seconds)
        self._check_dead_key()
        for job in self.claims.jobs.values():
            self._check_paged(job)
        for rented in self.truth.rentals.values():
            if rented.is_left and rented.billing:
                works = any(agent.phase == "running" for agent in rented.agents if agent.alive)
                self.require(not works, 5, f"{rented.id} was left behind, and does its job's work")

    def turn_month(self):
        self.truth.glance()
        self.new_month = True
        for rented in self.truth.rentals.values():
            # Arrears belong to the month of their rent, though a later deposit pays them.
            rented.spent_last_month = rented.spent + rented.arrears
            rented.traffic_carried = sum(
                usd for _, usd in rented.transfers[rented.transfers_shown :]
            )

    def check_unknown(self, status):
        for account in status["accounts"]:
            simulator = getattr(self.world, account["provider"])
            if time.time() - self.faults.answered_at.get(simulator, 0) > 5 * MINUTE:
                rentals = [r for r in status["rentals"] if r["account"] == account["name"]]
                shown = account["readable"] or any(r["billing"] is not None for r in rentals)
                self.require(not shown, 3, f"{account['name']} is unread, and shown as known")

    # What the providers did

    def _launch(self, rented, counts=True):
        self.story.tell("truth: launch", f"{rented.id} for {rented.wish.id}")
        rented.launched_by_guard = True
        rented.wish.launches_left -= counts
        self.require(rented.wish.launches_left >= 0, 5, f"{rented.id} is a second launch")

    def _start(self, rented):
        if rented.is_returning and self.world.vast.truth(rented.id).bid:
            pass  # Its bid has won again.
        elif rented.wish and rented.stopped_at and "start" not in rented.wish.calling:
            if rented.is_returning and self.faults.calm_for(KINDS) > RECOVERY:
                is_wanted = self.claims.jobs[rented.wish.id].state not in RESTING
                self.require(is_wanted, 5, f"a start of {rented.id} was left in the queue")
            # The pods that were stopped together are started as one launch, each once.
            others = rented.wish.started_again
            self._launch(rented, counts=not others or rented.id in others)
            others.add(rented.id)
        self.spending.launched(rented)
        self.workloads.boot(rented)

    def _close(self, rented, was_billing):
        warrants, wish = self._warranted.get(rented.id, set()), rented.wish
        self.story.tell("truth: close", f"{rented.id}, for {sorted(warrants)}")
        rented.closed_by_guard = True
        self.story.counts.update(f"ends by a policy: {w}" for w in warrants & {"policy", "unused"})
        self.require(warrants, 1, f"{rented.id} was closed unasked")
        if was_billing and warrants:
            self.erasures.closed(rented, warrants)
        if wish and was_billing:
            self.spending.check_limits(wish)
            self.story.counts["closes at a hard limit"] += "hard limit" in warrants
        if wish and wish.method and was_billing and warrants and not warrants & LOSES_STATE:
            snapshots = self.claims.jobs[wish.id].snapshots.kept
            saved = self.workloads.is_saved(rented, snapshots)
            self.require(saved, 2, f"{rented.id} was closed over unsaved work")
            self.story.counts["pauses of several members"] += (
                saved and len(snapshots[-1].archives) > 1
            )

    def _deposit(self, rented, usd):
        self.story.tell("truth: deposit", f"${usd:.2f} into {rented.id}")
        left = float(self.world.akash.remaining(rented.id)) / 1e6
        self.require(left <= rented.rate * (TOP_UP_TO + 30), 5, f"{rented.id} was funded twice")
        self._deposited += round(usd * 10**6)
        within = self._deposited <= DAILY_LIMIT * 10**6 * (1 + self.new_month)
        self.require(within, 5, "deposits passed the daily limit")
        self.require(self.world.akash.wallet() >= RESERVE * 1e6, 5, "the reserve was spent")
        sent = self.claims.told("deposit.sent", rented.id)
        self.require(len(sent) >= rented.deposits, 7, f"a deposit into {rented.id} has no event")
        wish = rented.wish
        if sent and sent[-1].job and wish.hard and wish.kind == "batch":
            funded = rented.spent + left
            self.require(funded <= wish.caps[1] + CENT, 6, f"{rented.id} is funded past its cap")

    # What the guard said

    def _record_stored(self, before, record, events):
        self.truth.glance()
        rented = self.truth.rentals.get(record.id)
        if rented is None:  # The rental was expected but never deployed.
            return
        self._note_claim(before, record)
        for event in events:
            if (event.type, event.rental) == ("rental.left_running", record.id):
                # The release is stored some time after the second, or the block, that it names.
                blocks = self.world.akash.height - float(record.as_of)
                late = time.time() - event.at.timestamp() if rented.can_stop else blocks * 6
                paid_since = max(late * rented.rate - rented.arrears, 0) * rented.billing
                rented.spent_when_released = rented.spent - paid_since
        was, state = (r.seen.state if r and r.seen else None for r in (before, record))
        if state != was:
            self.truth.look()  # Console closes at a runtime limit, with no call and no new block.
            told = any(event.rental == record.id for event in events)
            self.require(told, 7, f"{record.id} became {state} with no event")
        if state != was and state == "ended":
            self.require(not rented.is_open, 3, f"{record.id} is open, and is said to have ended")
        elif state != was and was == "billing":
            self.require(
                self.truth.has_stopped(rented), 3, f"{record.id} is billing, and said to be {state}"
            )

    def _job_stored(self, before, job, events):
        self.truth.glance()
        was = before.state if before else None
        wish = None if job.policy else self.truth.wishes[job.id]
        for rented in wish.rentals if wish else ():
            rented.is_known |= job.rental(rented.id) is not None
        if wish:
            self._follow_move(wish, job, events)
        self._note_claim(before, job)
        for snapshot in job.snapshots.kept[-1:]:
            if not before or snapshot.id not in {each.id for each in before.snapshots.kept}:
                self.story.counts["routine snapshots"] += snapshot.is_live
                self.bucket.check_whole(job, snapshot)
        if (
            wish
            and wish.tenant
            and (not before or job.terms.cap_usd > before.terms.cap_usd or job.state == "resuming")
        ):
            self._check_tenant(before, job)
        if job.state == was:
            return
        told = any(event.type == f"job.{job.state}" for event in events)
        self.require(told, 7, f"{job.id} became {job.state} with no event")
        if job.state == "resuming":
            self._check_next_run(wish)
            # One call starts its stopped pods, and each saved rental may be launched once.
            saved = max((len(each.rentals) for each in job.snapshots.kept), default=1)
            homes = {m: rental for each in job.snapshots.kept for m, rental in each.members.items()}
            saved = max(saved, len(set(homes.values())))
            wish.launches_left = saved if wish.method == "paths" else 1
            wish.started_again.clear()
        if wish and job.state in ("running", *RESTING):
            wish.asked -= {"pause", "resume"}
        is_revocable = was == "closing" and (
            before.closing.is_unread or before.closing.cause == "unused"
        )
        if is_revocable and job.state == "running":
            for id_ in before.closing.rentals:
                self._warranted.pop(id_, None)
        elif was == "closing":
            self._check_closed(before)

    def _follow_move(self, wish, job, events):
        wish.account = job.account
        if not job.next_run:
            wish.asked.discard("move")
        for rented in wish.rentals:
            line = job.rental(rented.id)
            is_leaving = line and line.left_in and job.origin and not rented.billing
            if is_leaving and rented.spent_at_departure is None:
                rented.spent_at_departure = rented.spent
            elif not (line and line.left_in):  # The job has turned back.
                rented.spent_at_departure = None
            if line and line.left_in and not (job.origin or rented.is_left):
                rented.is_left, rented.told = True, False
                # Only the bill shows a rental that no read saw, and it shows all of its cost.
                is_counted = rented.is_open and line.kind is not None
                # A run that its owner has begun since the job departed is not the job's.
                is_later = rented.billing and rented.runs > 1
                traffic = sum(usd for at, usd in rented.transfers if at >= rented.started_at)
                later = (rented.rate * (time.time() - rented.started_at) + traffic) * is_later
                if rented.runs > 1 and rented.spent_at_departure is not None:
                    later, is_counted = rented.spent - rented.spent_at_departure, bool(line.kind)
                rented.spent_when_released = rented.spent - later if is_counted else None
                if self.truth.is_stopping(rented) and not is_later:
                    rented.spent_when_released, rented.is_released_at_stop = None, True
        recovered = (e for e in self.claims.events if (e.type, e.job) == ("job.recovered", job.id))
        if any(event.type == "job.recovered" for event in events):
            self.require(len(list(recovered)) <= MOST_RECOVERIES, 5, f"{job.id} recovers too often")

    def _check_next_run(self, wish):
        """Unasked, the guard resumes only for a move, a reclaim or a loss, and never twice."""
        if wish.wants("resume"):
            return
        is_lost = any(r.was_lost or self.truth.is_stopping(r) for r in wish.rentals)
        is_reclaimed = any(r.is_reclaimed for r in wish.rentals)
        is_due = wish.wants("move") or (wish.recovers and (is_lost or is_reclaimed))
        self.require(is_due, 5, f"{wish.id} resumes unasked")
        # A pod that its owner has only just started again may be unseen yet.
        live = [r.id for r in wish.rentals if r.billing and r.is_known and r.runs == 1]
        live = [id_ for id_ in live if not self.truth.has_stopped(self.truth.rentals[id_])]
        self.require(not live, 5, f"{wish.id} is to run twice, beside {live}")
        wish.asked.add("resume")

    def _note_claim(self, before, subject):
        closing, earlier = (s.closing.rentals if s and s.closing else () for s in (subject, before))
        for id_ in closing:
            rented = self.truth.rentals.get(id_)
            if rented and (id_ not in self._warranted or id_ not in earlier):
                self._warranted.setdefault(id_, set()).update(self.warrants.of(rented))
                if (
                    "finish" in self._warranted[id_]
                    and rented.started_at >= rented.wish.finish_asked_at
                ):
                    self._warranted[id_].add("begun after the finish")
            elif rented and rented.wish and rented.wish.wants("discard"):
                self._warranted[id_].add("discard")
        for id_ in set(earlier) - set(closing):
            record = self.claims.records.get(id_)
            if record and record.closing:  # Its owner's close outlasts that of its policy's job.
                continue
            if id_ in self.truth.rentals and not self.truth.rentals[id_].billing:
                self._warranted.pop(id_, None)

    def _check_closed(self, closing):
        for rental in closing.billing:
            if rental.id in closing.closing.rentals:
                rented = self.truth.rentals[rental.id]
                self.require(
                    self.truth.has_stopped(rented),
                    4,
                    f"{rented.id} bills, and is said to be closed",
                )

    def _check_paged(self, job):
        since = job.closing and self._closing_since(job)
        calm = self.faults.calm_for((*IN_AWS, "lagging index"))
        if since and time.time() - since.timestamp() > 200 and calm > 70:
            told = [e for e in self.claims.events if e.evidence.get("kind") == "close_failing"]
            paged = any(event.job == job.id and event.alert == "urgent" for event in told)
            self.require(paged, 4, f"{job.id} will not close, and nobody is told")

    def _closing_since(self, job):
        """A rental that was added to the close counts from then."""
        added = {
            id_: event.at
            for event in self.claims.events
            if (event.type, event.job) == ("job.closing_more", job.id)
            for id_ in event.evidence["rentals"]
        }
        due_at, left = job.closing.due_at, {r.id for r in job.billing} & {*job.closing.rentals}
        return min((max(added.get(id_, due_at), due_at) for id_ in left), default=due_at)

    def _check_dead_key(self):
        """The key was pushed, so it is tried within a minute."""
        others = [kind for kind in KINDS if kind != "dead write key"]
        dead_for = min(self.faults.lasted("dead write key"), self.faults.calm_for(others))
        if dead_for > 70 and "render" in self.world.settings["accounts"]:
            told = any(e.evidence.get("kind") == "cannot_close" for e in self.claims.events)
            self.require(told, 6, "the write key is dead, and nobody is told")

    def _check_tenant(self, before, job):
        if job.state in RESTING or (
            before and (before.state, before.terms.cap_usd) == (job.state, job.terms.cap_usd)
        ):
            return
        total = 0
        for wish in self.truth.wishes.values():
            if wish.tenant and (stored := self.claims.jobs.get(wish.id)):
                if stored.state in (*RESTING, "closing"):
                    ended = (r for r in wish.rentals if r.is_known and not r.billing)
                    total += sum(r.spent - r.spent_last_month for r in ended if self._has_rested(r))
                elif stored.spend.granted_usd is None and not (
                    self.new_month and wish.kind == "batch"
                ):
                    total += wish.caps[0] if stored is not job else float(job.terms.cap_usd)
        self.require(total <= TENANT_CAP + CENT, 6, f"{job.id} takes its tenant to ${total:.2f}")

    def _has_rested(self, rented):
        """Says whether the rental has not run since its job came to rest.

        The guard could not refuse such a run.
        """
        job = self.claims.jobs[rented.wish.id]
        line = job.rental(rented.id)
        is_read = line and line.state not in ("named", "billing") and not rented.wish.was_lied_about
        return is_read and rented.started_at <= job.state_since.timestamp()
