"""Promise 1: nothing is erased without a warning to its owner, and every loss is reported.

The check uses what the fake workloads have written, and the responses that the owner got.
"""

from tests.soak.actors.workloads import written

TOLD_BY = {
    "failed": ("restore_failed", "job.resume_failed"),
    "empty": ("empty_start", "job.resume_failed"),
    "rollback": ("job.restored",),
}


def _are_twins(rented):
    """Several agents of the first release in one rental cannot be told apart."""
    return len(rented.agents) > 1 and rented.wish.revision == 1


class Erasures:
    def __init__(self, world, truth, claims, workloads, story):
        self.world, self.truth, self.claims, self.workloads = world, truth, claims, workloads
        self.story, self.require = story, story.require
        workloads.on_restore, workloads.has_snapshot = self._restore, self._has_snapshot

    def closed(self, rented, warrants):
        """Checks a billing rental that the guard has just ended."""
        wish = rented.wish
        if rented.is_open or not rented.work or self._is_saved(rented):
            return  # Its disk is kept, or all of its data is in a snapshot.
        self.story.counts["unsaved work erased"] += 1
        holds_state = rented.has_disk or (wish and wish.method)
        told = {
            "call": not holds_state,
            "discard": True,
            "policy": any(
                each["act"] == "close" for each in self.world.settings.get("policies", ())
            ),
            "finish": not holds_state or "begun after the finish" in warrants,
            "hard limit": wish and wish.warned,
            "orphan": any(
                rented.id in line and "erases all" in line
                for email in self.world.topic.emails
                for line in email.body.splitlines()
            ),
            # A failed resume's rental has only data that was written without the job's state.
            "resume": _are_twins(rented)
            or not any(map(self._builds_on_saved_state, rented.agents)),
        }
        is_told = rented.discard_asked or any(told.get(warrant) for warrant in warrants)
        self.require(is_told, 1, f"{rented.id} was erased unannounced, for {sorted(warrants)}")

    def untold(self):
        """Lists the unreported failures of members that still run."""
        for rented in (each for each in self.truth.rentals.values() if each.billing):
            if (
                not self.claims.meters(rented)
                or self.claims.jobs[rented.wish.id].state == "finished"
            ):
                continue
            for agent in rented.agents:
                for kind, at in agent.mishaps[-1:]:
                    if at >= agent.booted and not self._is_told(agent, kind):
                        yield 7, f"nobody is told of {kind} in {rented.id} of {rented.wish.id}"

    def _is_told(self, agent, kind):
        job = self.claims.jobs[agent.rented.wish.id]
        if _are_twins(agent.rented):
            return any(e.evidence.get("kind") == "cannot_save" for e in self.claims.events)
        since = agent.booted if kind == "rollback" else 0
        return any(
            event.job == job.id
            and event.at.timestamp() >= since - 1
            and {event.type, event.evidence.get("kind")} & set(TOLD_BY[kind])
            for event in self.claims.events
        )

    def _restore(self, agent, before):
        wish = agent.rented.wish
        self.story.tell("truth: restore", f"{agent.data} into {agent.rental}")
        if not agent.data.startswith(b"["):
            return
        job, _, member, _, is_forked = written(agent.data)
        self.require(
            (job, member) == (wish.id, agent.member), 2, f"{agent.rental} got another's state"
        )
        was_saved = before in self.workloads.ever_kept or before in self.workloads.archives(wish)
        is_kept = not before or was_saved or written(before)[-1]
        self.require(is_kept, 1, f"a restore erased unsaved work in {agent.rental}")
        is_twin = agent.revision == 1 and len(wish.services) > 1
        self.require(
            not is_forked or is_twin, 2, f"{agent.rental} was restored from an empty start"
        )

    def _has_snapshot(self, agent):
        """Says whether the guard would have restored this member, had it been asked."""
        return bool(agent.orders["restore_due"])

    def _is_saved(self, rented):
        job = rented.wish and rented.wish.method and self.claims.jobs.get(rented.wish.id)
        return bool(job and job.snapshots.kept) and self.workloads.is_saved(
            rented, job.snapshots.kept
        )

    def _builds_on_saved_state(self, agent):
        return (
            agent.restore
            and agent.restore["state"] == "restored"
            and not agent.is_forked
            and agent.data not in self.workloads.archives(agent.rented.wish)
        )
