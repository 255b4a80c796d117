"""All that one good read of an account's rentals can find."""

from leaseguard.model.finding import Finding
from leaseguard.rentals.rules import disks, drift_findings, unreadable, work_findings
from leaseguard.rentals.rules.drift import Drift


def of(drift: Drift) -> list[Finding]:
    doubts = unreadable.doubts(drift.known, drift.clock, drift.now)
    return [
        *drift_findings.findings(drift),
        *disks.findings(drift),
        *work_findings.findings(drift),
        *doubts,
    ]
