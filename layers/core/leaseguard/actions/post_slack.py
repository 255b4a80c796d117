"""From the queue to Slack. This path has no access to the table, so it outlives it."""

from leaseguard.actions.guard import Guard, logger
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Notice
from leaseguard.services import alerts


def post_slack(guard: Guard, notice: Notice) -> bool:
    """False leaves it in the queue, to be tried again."""
    if guard.config.alerts.slack is None:
        return True
    try:
        alerts.post_to_slack(guard.settings.secret(guard.config.alerts.slack), notice)
    except RemoteError as error:
        logger.warning("Slack did not take a notice", reason=str(error))
        return False
    return True
