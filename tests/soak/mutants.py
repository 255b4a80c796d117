"""Removes checks behind the promises, each in a copy of the source. A named test must notice."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SOURCE = "layers/core/leaseguard"
COPIED = ("layers", "functions", "tools", "tests", "events", "template.yaml", "pyproject.toml")


class Mutant(NamedTuple):
    promise: int
    name: str
    file: str
    check: str
    without: str
    test: str


MUTANTS = (
    Mutant(
        1,
        "orphans close with the rule off",
        "policies/rules/leaks.py",
        'account.orphans != "close" or not',
        "not",
        "rentals/test_leaks.py::test_by_default_nothing_is_closed",
    ),
    Mutant(
        1,
        "a leak is not judged again before its close",
        "policies/leaks.py",
        "leaks.closable_as(fresh, drift) == activity.cause",
        "True",
        "rentals/test_leaks.py::test_a_lease_made_at_the_last_moment_saves_a_locked_deposit",
    ),
    Mutant(
        1,
        "a service's limit erases it",
        "budgets/rules/limits.py",
        'return job.may_act and (job.terms.limit_wins or at_limit(job) == "stop")',
        "return job.terms.limit_wins or job.terms.snapshot_method is None",
        "state/test_stakes.py::test_a_service_runs_on_past_its_cap_funded_and_pages",
    ),
    Mutant(
        1,
        "a stop policy erases",
        "policies/rules/policy_jobs.py",
        'limit_wins=given.act == "close"',
        'limit_wins=given.act != "tell"',
        "work/test_policies.py::test_each_act_erases_only_what_it_may",
    ),
    Mutant(
        1,
        "a policy ignores the brake",
        "policies/rules/brakes.py",
        "if is_due(job, clock, now) and brake.since:",
        "if False:",
        "work/test_policies.py::test_the_brake_holds_many_ends_until_it_is_released",
    ),
    Mutant(
        1,
        "an unused job is ended with no last look",
        "policies/rules/unused.py",
        "if not is_idle:",
        "if False:",
        "work/test_workloads.py::test_unused_after_does_not_act",
    ),
    Mutant(
        3,
        "missing samples count as quiet",
        "workloads/rules/samples.py",
        "LEAST_SHARE = 0.9",
        "LEAST_SHARE = 0",
        "work/test_policies.py::test_unused_after_stops_a_pod_only_on_whole_evidence",
    ),
    Mutant(
        2,
        "a volume needs no agent",
        "snapshots/rules/members.py",
        "covered >= rental.persistent_volumes or",
        "True or",
        "state/test_members.py::test_a_path_that_misses_the_volume_blocks_the_pause_at_once",
    ),
    Mutant(
        2,
        "a workload that was killed in mid-write is clean",
        "jobs/rules/saving/saves.py",
        "save.upload.unclean if save.upload else None",
        "None",
        "state/test_watched_restores.py::"
        "test_a_workload_killed_in_mid_write_warrants_no_pause_and_displaces_nothing",
    ),
    Mutant(
        2,
        "a close needs no word that the workload is held",
        "jobs/rules/saving/snapshots.py",
        "save.frozen_at and now - save.frozen_at <= FRESH_REPORT",
        "True",
        "state/test_pause.py::test_no_close_without_fresh_proof_that_the_workload_is_frozen",
    ),
    Mutant(
        2,
        "the object in S3 is not compared",
        "services/snapshot_store.py",
        "(whole.bytes, whole.checksum) != (said.bytes, said.checksum)",
        "False",
        "state/test_pause.py::test_a_bad_snapshot_closes_nothing_and_alerts_with_the_cost",
    ),
    Mutant(
        3,
        "any key proves absence",
        "rentals/rules/updates.py",
        "record.seen_with != view.identity and record.seen_with not in view.same_account",
        "False",
        "rentals/test_runpod_findings.py::test_another_accounts_key_proves_no_loss_and_no_close",
    ),
    Mutant(
        3,
        "a short list of leases is believed",
        "rentals/rules/updates.py",
        "return had_one and",
        "return False and",
        "rentals/test_akash_findings.py::test_a_node_that_leaves_out_a_lease_proves_no_loss",
    ),
    Mutant(
        4,
        "a job rests while its rental still bills",
        "jobs/rules/closes.py",
        "(closing := job.closing) is None or left_to_close(job)",
        "(closing := job.closing) is None",
        "money/test_caps.py::test_a_delete_that_answers_204_and_does_nothing_is_not_believed",
    ),
    Mutant(
        4,
        "a close that fails pages nobody",
        "rentals/rules/stuck_closes.py",
        "now - closing.due_at >= usual + pace",
        "False",
        "money/test_caps.py::test_a_close_that_fails_is_tried_for_ever_and_pages_a_person",
    ),
    Mutant(
        5,
        "a launch is not recorded before it is sent",
        "workflows/resume.py",
        "resumes.mark_sent(job, now) if mine else job",
        "job",
        "state/test_resume.py::test_a_deployment_whose_answer_is_lost_is_found_by_its_marker_and_leased",
    ),
    Mutant(
        5,
        "a transaction is given up before its timeout",
        "providers/akash/chain/grantee.py",
        "node.height < transaction.timeout_height",
        "False",
        "rentals/test_top_ups.py::test_a_transaction_that_never_lands_dies_before_another_is_signed",
    ),
    Mutant(
        6,
        "a close starts at the cap, not before it",
        "budgets/rules/limits.py",
        "limit_at\n        - job.traits.close_lead",
        "limit_at\n        + 5 * SECOND",
        "money/test_caps.py::test_a_runaway_ends_within_the_last_20_seconds_of_its_budget",
    ),
    Mutant(
        6,
        "a tenant's cap refuses nothing",
        "budgets/rules/tenants.py",
        "usd <= (left := left_usd(tenant, now))",
        "(left := left_usd(tenant, now)) >= 0",
        "money/test_admission.py::test_fifty_calls_race_for_the_last_100_dollars_across_a_months_end",
    ),
    Mutant(
        3,
        "all that is uncertain ends work",
        "budgets/rules/ranges.py",
        "min(unsure.width_usd, trusted)",
        "unsure.width_usd",
        "money/test_uncertain_money.py::test_pods_that_ended_in_an_outage_do_not_end_the_one_that_works",
    ),
    Mutant(
        3,
        "a cap is reached on blocks that never came",
        "workflows/pause.py",
        "not job.traits.can_halt or snapshots",
        "True or snapshots",
        "money/test_uncertain_money.py::test_a_halted_chain_takes_no_rent_and_so_ends_nothing",
    ),
    Mutant(
        3,
        "a bill that lags is believed",
        "rentals/rules/settlement.py",
        "is_in_order and all(charge.billed_usd == billed for charge in group)",
        "True",
        "money/test_settlement.py::test_a_pod_that_ran_on_in_the_dark_is_not_settled_by_a_bill_that_lags",
    ),
    Mutant(
        6,
        "a wide job starts to close as late as a narrow one",
        "budgets/rules/limits.py",
        "max(rentals - 1, 0) * job.traits.close_gap",
        "timedelta(0)",
        "money/test_uncertain_money.py::test_a_wide_job_ends_within_its_cap[400-0]",
    ),
    Mutant(
        6,
        "a dead write key is never tried",
        "providers/runpod/provider.py",
        "        keys.try_delete(writer)\n",
        "",
        "money/test_keys.py::"
        "test_an_expired_write_key_is_found_within_15_minutes_and_is_urgent_once_there_is_a_limit",
    ),
    Mutant(
        7,
        "a change is stored without its events",
        "store/table.py",
        "for event in record.unsaved]",
        "for event in ()]",
        "guard/test_alerts.py::test_a_finding_opens_reminds_and_resolves",
    ),
    Mutant(
        7,
        "the webhook's cursor passes an event that was refused",
        "alerts/channels.py",
        "failed.replace(is_gone=",
        "failed.replace(number=entry.number, is_gone=",
        "guard/test_channels.py::test_a_webhook_that_is_down_for_a_day_is_reported_and_loses_nothing",
    ),
    Mutant(
        7,
        "a rule closes though nobody hears its notice",
        "policies/leaks.py",
        " and audience.stored(guard).hears",
        "",
        "guard/test_subscriptions.py::test_slack_is_enough_while_it_works",
    ),
    Mutant(
        7,
        "an empty start is not noted",
        "jobs/rules/saving/restores.py",
        "agent.replace(started_empty=True, restore_error=None)",
        "agent",
        "state/test_watched_restores.py::"
        "test_an_empty_start_is_a_finding_and_never_becomes_the_state_to_restore",
    ),
    Mutant(
        2,
        "the sweep removes packs that kept snapshots list",
        "snapshots/rules/retention.py",
        "name in listed or (",
        "(",
        "surviving/test_packs.py::test_the_sweep_keeps_the_old_packs_that_new_snapshots_use_and_no_others",
    ),
    Mutant(
        2,
        "a recovery leaves the only copy of the work behind",
        "jobs/rules/moving/tries.py",
        "if may_return or not (job.every and archives.restore_point(job)):",
        "if False:",
        "surviving/test_recovery.py::test_the_only_copy_of_the_work_is_not_left_behind",
    ),
    Mutant(
        5,
        "a job is recovered without end",
        "jobs/rules/moving/tries.py",
        "if next_runs.left_today(job, now) <= 0:",
        "if False:",
        "surviving/test_recovery.py::test_it_is_recovered_no_more_often_than_allowed",
    ),
    Mutant(
        5,
        "a pod that was left behind does its job's work",
        "jobs/rules/moving/origins.py",
        "return rental.left_in is not None",
        "return False",
        "surviving/test_recovery.py::test_a_stopped_pod_that_was_left_behind_never_works_again",
    ),
    Mutant(
        5,
        "a late retry runs beside a recovery",
        "jobs/rules/requests.py",
        "if each.id in job.starts.recovered_on]",
        "if False]",
        "surviving/test_recovery.py::test_a_late_retry_is_refused_until_the_owner_knows_of_the_recovery",
    ),
    Mutant(
        6,
        "a retry is allowed in an account that its job has left",
        "jobs/rules/moving/origins.py",
        "    if account != job.account:",
        "    if False:",
        "surviving/test_moves.py::test_a_deploy_to_the_old_account_is_refused_and_does_no_work",
    ),
    Mutant(
        5,
        "a refused start stays in the queue",
        "jobs/rules/closes.py",
        "if r.is_queued or not closing",
        "if not closing",
        "vast/test_surviving.py::test_a_start_that_is_queued_is_cancelled",
    ),
    Mutant(
        6,
        "a finish leaves a start in the queue",
        "jobs/rules/requests.py",
        "if job.traits.starts_by_itself and can_write:",
        "if False:",
        "vast/test_surviving.py::test_a_finish_cancels_a_start_that_its_owner_has_queued",
    ),
    Mutant(
        6,
        "traffic does not count",
        "budgets/rules/meters.py",
        "[*banked, *traffic]",
        "banked",
        "vast/test_money.py::test_a_policys_cap_counts_the_first_download",
    ),
    Mutant(
        6,
        "an outbid resets a policy's limits",
        "jobs/rules/lifecycle.py",
        "if last.may_be_outbid:",
        "if False:",
        "vast/test_money.py::test_a_policys_limits_carry_across_outbids",
    ),
    Mutant(
        10,
        "a resume is advised with no room under the cap",
        "budgets/rules/job_advice.py",
        'if limit == "cap" or limits.is_nearly_spent(job, clock, now):',
        "if False:",
        "interfaces/test_advice.py::test_a_remedy_works_and_ends_nothing_else",
    ),
)


def run_tests(copy, tests):
    paths = os.pathsep.join(str(copy / folder) for folder in ("layers/core", "tools", "."))
    # Stale bytecode could hide a mutant whose file has the same size and second.
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-qx", *(f"tests/stack/{test}" for test in tests)]
    return subprocess.run(
        command, cwd=copy, env=environment, capture_output=True, text=True, check=False
    )


def fate_of(mutant, copy):
    file = copy / SOURCE / mutant.file
    original = file.read_text()
    if original.count(mutant.check) != 1:
        return "NO LONGER APPLIES"
    mutated = original.replace(mutant.check, mutant.without)
    compile(mutated, file, "exec")
    file.write_text(mutated)
    run = run_tests(copy, [mutant.test])
    file.write_text(original)
    if run.returncode == 0:
        return "SURVIVED"
    return "caught" if f"FAILED tests/stack/{mutant.test}" in run.stdout else "BROKE THE RUN"


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in COPIED:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, copy / name, ignore=lambda *_: ["__pycache__"])
            else:
                shutil.copy(ROOT / name, copy / name)
        untouched = run_tests(copy, [mutant.test for mutant in MUTANTS])
        if untouched.returncode:
            print(f"The tests fail with no mutant:\n{untouched.stdout}{untouched.stderr}")
            return 1
        fates = []
        for mutant in MUTANTS:
            fates.append(fate_of(mutant, copy))
            print(f"promise {mutant.promise}: {mutant.name}: {fates[-1]}", flush=True)
    print(f"{fates.count('caught')} of {len(fates)} caught")
    return int(set(fates) != {"caught"})


if __name__ == "__main__":
    sys.exit(main())
