"""Files that an image puts in a job's paths, which would make a wiped disk look like state.

A path that has changed, and then has just the files of its first boot again, was wiped.
"""

from leaseguard.model.agent import AgentSeen, Report


def note(agent: AgentSeen, report: Report, *, is_saved: bool) -> AgentSeen:
    """Call this before the agent's `started_boot` is set. `is_saved` says if it has an archive."""
    if report.found is None:
        return agent
    if agent.started_boot is None:
        # Files that a restore has left alone are somebody's work.
        own = {p: each for p, each in report.found.items() if p in _written(report) or not is_saved}
        agent = agent.replace(first_found=own, changed=())
    changed = (
        path
        for path, digest in agent.first_found.items()
        if path in (*agent.changed, *report.changed) or report.found.get(path) != digest
    )
    return agent.replace(changed=tuple(sorted(changed)))


def as_shipped(agent: AgentSeen) -> dict[str, str]:
    """Returns the listings by which each path counts as empty."""
    return {path: digest for path, digest in agent.first_found.items() if path in agent.changed}


def with_wiped_as_empty(report: Report, agent: AgentSeen) -> Report:
    if report.empty_at_start is None or report.found is None:
        return report
    wiped = {path for path, digest in as_shipped(agent).items() if report.found.get(path) == digest}
    return report.replace(empty_at_start=(*report.empty_at_start, *wiped - _written(report)))


def _written(report: Report) -> set[str]:
    return set((report.restore and report.restore.written) or ())
