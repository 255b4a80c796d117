"""Asking RunPod's bill what a pod cost that ended while the guard was blind."""

from contextlib import suppress
from decimal import Decimal

from leaseguard.actions.guard import Guard
from leaseguard.actions.saving import load_job, save_job
from leaseguard.model.errors import Conflict, Damaged, RemoteError
from leaseguard.model.rental import Recount
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.providers.runpod.reader import RunPod
from leaseguard.rules import recounts

RECOUNTS_A_PASS = 10


def recount(guard: Guard, provider: RunPod, account: str) -> None:
    due = [each for each in guard.table.under(Recount, account) if each.ask_at <= utcnow()]
    for each in due[:RECOUNTS_A_PASS]:
        billed = None
        with suppress(RemoteError):
            billed = provider.billed(each.rental, each.start, each.counted_until)
        with suppress(Conflict, Damaged):  # the next pass tries again
            _note(guard, each, billed)


def _note(guard: Guard, asked: Recount, billed: Decimal | None) -> None:
    if (end := recounts.true_end(asked, billed, utcnow())) is None:
        guard.table.save(asked.but(ask_at=utcnow() + recounts.ASK_EVERY, billed_usd=billed))
        return
    job, now = load_job(guard, asked.job), utcnow()
    save_job(guard, job, recounts.settle(job, asked, end, now), WALL_CLOCK, now, delete=[asked])
