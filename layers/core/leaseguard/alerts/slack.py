"""Posts queued notices to Slack. This path never uses the table, so it works without one."""

from contextlib import suppress

from leaseguard.model import advice
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Notice
from leaseguard.model.times import DAY, utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import alerts

TRIES_BEFORE_ALERT = 5  # The tries are two minutes apart.
_TOLD = "slack/reported-down-on"


def is_working(guard: Guard) -> bool:
    """Returns whether Slack is set up, and was not reported down today or yesterday.

    That test is enough, because an outage is reported again each day.
    """
    if guard.config.alerts.slack is None:
        return False
    told_on, _ = guard.notes.read(_TOLD) or (b"", None)
    return told_on.decode() < str((utcnow() - DAY).date())


def post_slack(guard: Guard, notice: Notice, tries: int) -> bool:
    """Returns False if the notice should stay in the queue, to be tried again."""
    if guard.config.alerts.slack is None:
        return True
    try:
        alerts.post_to_slack(guard.settings.secret(guard.config.alerts.slack), notice)
    except RemoteError as error:
        logger.warning("Slack did not accept a message", reason=str(error))
        if error.lasting or tries >= TRIES_BEFORE_ALERT:
            _report_by_email(guard, error)
        return False
    return True


def _report_by_email(guard: Guard, error: RemoteError) -> None:
    """Sends at most one e-mail a day, however many notices wait."""
    today = str(utcnow().date())
    told_on, version = guard.notes.read(_TOLD) or (b"", None)
    if told_on.decode() == today:
        return
    body = (
        f"Alerts do not reach Slack: {error}. They are kept for four days, and sent once it takes "
        f"them.\nWhat to do: {advice.offer('To check the hook', advice.run('doctor'))}"
    )
    notice = Notice(subject="[leaseguard] Slack is not taking alerts", body=body, slack=False)
    guard.tell(notice)
    with suppress(Conflict):
        guard.notes.write(_TOLD, today, version)
