"""Which paths count as empty, since they have only the files of the image."""

from leaseguard.jobs.rules.saving import images
from leaseguard.model.agent import AgentSeen, Report
from leaseguard.model.times import EPOCH

NEW = AgentSeen(rental="pod", heard_at=EPOCH)
SHIPPED = {"/data": "image"}


def report(**fields):
    told = {"phase": "running", "found": SHIPPED, "empty_at_start": []} | fields
    return Report(protocol=1, rental="pod", boot="b", **told)


def after(*reports, is_saved=False):
    agent = NEW
    for each in reports:
        agent = images.note(agent, each, is_saved=is_saved).replace(started_boot="b")
    return agent


def test_a_path_that_has_never_changed_is_not_restored_at_each_boot():
    assert images.as_shipped(after(report(), report())) == {}


def test_a_change_is_known_from_a_snapshot_or_from_a_later_boot():
    for later in (report(changed=["/data"]), report(found={"/data": "work"}), report(found={})):
        assert images.as_shipped(after(report(), later, report())) == SHIPPED


def test_files_that_a_restore_has_spared_are_never_taken_for_the_images():
    def restored(*written):
        restore = {"id": "s", "state": "restored", "written": written}
        return after(report(restore=restore, changed=["/data"]), is_saved=True)

    assert (images.as_shipped(restored()), images.as_shipped(restored("/data"))) == ({}, SHIPPED)


def test_a_start_on_the_images_files_with_no_guard_is_an_empty_start():
    agent = after(report(changed=["/data"]))
    assert images.with_wiped_as_empty(report(), agent).empty_at_start == ("/data",)
    assert images.with_wiped_as_empty(report(found={"/data": "work"}), agent).empty_at_start == ()
