"""Takes notices from the queue behind the alerts topic."""

import json
from typing import Any

from leaseguard.alerts.slack import post_slack
from leaseguard.model.finding import Notice
from leaseguard.runtime.guard import Guard


def handler(event: dict[str, Any], _context: object) -> dict[str, list[dict[str, str]]]:
    guard = Guard()
    failures: list[dict[str, str]] = []
    for record in event["Records"]:
        published = json.loads(record["body"])
        notice = Notice(subject=published.get("Subject") or "", body=published["Message"])
        tries = int(record["attributes"]["ApproximateReceiveCount"])
        # After a refusal the other notices wait too, since Slack may have asked for a pause.
        if failures or not post_slack(guard, notice, tries):
            failures.append({"itemIdentifier": record["messageId"]})
    return {"batchItemFailures": failures}
