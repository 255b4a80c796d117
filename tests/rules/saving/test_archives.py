"""Which snapshots are kept, and which archive each member is restored from."""

from hypothesis import given
from hypothesis import strategies as st

from leaseguard.model.snapshot import Archive, Rollback, Snapshot, SnapshotMethod
from leaseguard.model.times import DAY, HOUR, MINUTE
from leaseguard.snapshots.rules import archives
from leaseguard.snapshots.rules.history import NEWEST_KEPT, add
from tests.rules.story import HOOK, PATHS, START, service, with_pods

SOUND, MISSING = "sound", "missing"
FLAWS = ["cut_short", "emptied", "unrestored"]


def snapshot(number, outcomes):
    saved = {member: how for member, how in outcomes.items() if how != MISSING}
    # A workload that began unrestored is saved whole, so its snapshot has a flaw and no gap.
    is_whole = set(outcomes.values()) <= {SOUND, "unrestored"}
    return Snapshot(
        id=str(number),
        created_at=START + number * MINUTE,
        cause="snapshot",
        rentals=["a"],
        seconds=1,
        members=dict.fromkeys(outcomes, "a"),
        archives=[
            Archive(member=name, bytes=9, manifest_sha256="x", flaw=None if how == SOUND else how)
            for name, how in saved.items()
        ],
        gap=None if is_whole else "not all went well",
    )


def after(*history):
    job = service(snapshot=PATHS).job
    for number, outcomes in enumerate(history):
        job = add(job, snapshot(number, outcomes))
    return job


def kept(job):
    return [int(each.id) for each in job.snapshots.kept]


def restored(job):
    return {member: int(each.snapshot.id) for member, each in archives.sources(job).items()}


def test_a_members_sound_archive_is_found_under_a_name_that_it_has_inherited():
    heir = snapshot(1, {"main.2": "unrestored"})
    heir = heir.replace(archives=[heir.archives[0].replace(inherits="main")])
    assert restored(add(after({"main": SOUND}), heir)) == {"main.2": 0}


def histories(count):
    outcome = st.sampled_from([SOUND, SOUND, SOUND, MISSING, MISSING, *FLAWS])
    attempt = st.fixed_dictionaries(dict.fromkeys("abcdef"[:count], outcome))
    return st.lists(attempt.filter(lambda each: set(each.values()) != {MISSING}), max_size=20)


@given(st.integers(1, 6).flatmap(histories))
def test_the_last_clean_snapshot_and_each_last_sound_archive_are_kept_and_restored(history):
    job, clean, sound = after(), [], {}
    for number, outcomes in enumerate(history):
        job = add(job, snapshot(number, outcomes))
        clean = [number] if set(outcomes.values()) == {SOUND} else clean
        sound |= {member: number for member, how in outcomes.items() if how == SOUND}
        assert {number, *clean, *sound.values()} <= set(kept(job))
        assert restored(job).items() >= sound.items()
        assert kept(job) == sorted(kept(job))
        assert len(kept(job)) <= NEWEST_KEPT + 2 + len(outcomes)


def test_each_of_many_members_keeps_its_last_sound_archive():
    names = "abcdefghi"
    job = after(*(dict.fromkeys(names, MISSING) | {name: SOUND} for name in names))
    assert restored(job).keys() == set(names)


def test_the_only_copy_of_a_lost_members_files_outlasts_later_snapshots():
    story, web, db = with_pods("web", "db", named=True)
    story.snapshot(web, db)
    story.ends("db", ended_by="provider")
    for _ in range(3):
        story.snapshot(web)
    assert archives.source(story.job, "db")


def test_of_clean_snapshots_the_newest_three_are_kept():
    assert kept(after(*[{"a": SOUND}] * 5)) == [2, 3, 4]


def test_a_flawed_archive_is_restored_if_there_is_no_other():
    assert restored(after({"a": "cut_short"}, {"a": "cut_short"})) == {"a": 1}


def test_an_empty_start_does_not_displace_state_that_was_only_cut_short():
    assert restored(after({"a": "cut_short"}, {"a": "unrestored"}, {"a": "emptied"})) == {"a": 0}


def test_a_loss_costs_as_much_as_the_oldest_archive_that_it_takes():
    job = after({"a": SOUND, "b": SOUND}, {"a": SOUND, "b": MISSING})
    assert (restored(job), archives.saved_at(job)) == ({"a": 1, "b": 0}, START)


def test_the_owner_may_choose_a_flawed_snapshot():
    job = after({"a": SOUND}, {"a": "cut_short"})
    assert restored(job.with_snapshots(rollback=Rollback(snapshot="1", at=START + 2 * MINUTE))) == {
        "a": 1
    }


def test_a_rollback_holds_until_the_next_clean_snapshot():
    job = after({"a": SOUND}, {"a": SOUND})
    job = job.with_snapshots(rollback=Rollback(snapshot="0", at=START + 2 * MINUTE))
    for number in range(3, 9):
        job = add(job, snapshot(number, {"a": "cut_short"}))
        assert restored(job) == {"a": 0}
    assert restored(add(job, snapshot(9, {"a": SOUND}))) == {"a": 9}


def test_a_hook_is_not_offered_what_an_agent_saved():
    job = after({"main": SOUND}).with_terms(snapshot_method=SnapshotMethod(**HOOK))
    assert (restored(job), archives.saved_at(job)) == ({}, None)


def routine(number, every, **archive):
    one = Archive(**{"bytes": 9, "manifest_sha256": "x"} | archive)
    return snapshot(number, {"main": SOUND}).replace(
        cause="routine", created_at=START + number * every, archives=(one,)
    )


def test_history_is_hourly_for_a_day_and_daily_for_a_week_and_has_the_last_clean_snapshot():
    job = after({"main": SOUND})
    for number in range(1, 10 * 48):
        job = add(job, routine(number, 30 * MINUTE))
    ages = [job.snapshots.kept[-1].created_at - each.created_at for each in job.snapshots.kept[1:]]
    assert kept(job)[0] == 0
    assert 24 <= sum(age < DAY for age in ages) <= 27
    assert (6 <= sum(age >= DAY for age in ages) <= 7, 6 * DAY <= max(ages) < 7 * DAY) == (
        True,
        True,
    )


def test_history_is_thinned_to_its_size_oldest_first_but_never_the_newest_three():
    gb = 10**9
    for sent, count in ((1, 11), (5, 3), (90, 3)):
        job = service(snapshot=PATHS).job
        for number in range(20):
            job = add(
                job, routine(number, HOUR, packed_bytes=90 * gb, sent_bytes=number * sent * gb)
            )
        assert kept(job) == list(range(20 - count, 20))
