"""What the guard stores in each transaction, for the referee to compare with the truth."""

from collections import defaultdict

from leaseguard.model.account import Reading
from leaseguard.model.job import Job
from leaseguard.model.record import Outbox
from leaseguard.model.rental import RentalRecord
from leaseguard.store import layout

KINDS = {"job": Job, "rental": RentalRecord, "outbox": Outbox, "reading": Reading}


class Claims:
    def __init__(self, story):
        self.story = story
        self.jobs, self.records, self.events = {}, {}, []
        self.pages = []
        self.readings = {}  # These are keyed by account and pass.
        self.on_job = self.on_record = None

    def hear(self, items):
        stored = defaultdict(list)
        for item in items:
            if kind := KINDS.get(item["pk"]["S"].partition("#")[0]):
                stored[kind].append(layout.from_item(kind, item))
        events = [event for outbox in stored[Outbox] for event in outbox.events]
        self.events += events
        self.pages += [event for event in events if event.alert == "urgent"]
        for event in events:
            self.story.counts[f"event {event.type}"] += 1
            self.story.note(f"guard: {event.message}")
        self.readings |= {(each.account, each.judged_by): each for each in stored[Reading]}
        for record in stored[RentalRecord]:
            before, self.records[record.id] = self.records.get(record.id), record
            self.on_record(before, record, events)
        for job in stored[Job]:
            before, self.jobs[job.id] = self.jobs.get(job.id), job
            self.on_job(before, job, events)

    def meters(self, rented):
        job = self.jobs.get(rented.wish.id) if rented.wish else None
        return job is not None and any(rental.id == rented.id for rental in job.billing)

    def told(self, type_, rental):
        return [event for event in self.events if (event.type, event.rental) == (type_, rental)]
