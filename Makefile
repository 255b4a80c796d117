# Every target sets up what it needs: uv in .tools, then the pinned environment in .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.ready
# Vast.ai's own client judges its simulator. It pins other packages, so it is kept apart.
VASTAI := .tools/vastai

# SAM's CLI holds back other packages, so it gets an environment of its own.
SAM := SAM_CLI_TELEMETRY=0 $(UV) tool run --quiet --from aws-sam-cli==1.170.0 sam

# Together these make each AWS call that any story makes, under each role that makes it.
ON_MINISTACK := $(addprefix tests/stack/, \
  guard/test_alerts.py guard/test_passes.py guard/test_store.py interfaces/test_cli_deploying.py \
  interfaces/test_tokens.py money/test_report.py money/test_spend.py \
  interfaces/test_why.py::test_an_escrow_is_topped_up_when_foretold_or_said_to_run_out \
  interfaces/test_why.py::test_a_soft_limit_a_close_and_a_resume_say_what_they_wait_for \
  state/test_restores.py::test_a_restore_that_works_after_its_resume_has_failed_starts_nothing \
  state/test_hooks.py::test_a_pause_does_not_close_a_run_that_began_after_its_snapshot \
  state/test_hooks.py::test_a_freeze_that_a_hard_limit_cut_short_is_released_when_the_job_runs_again \
  money/test_churn.py::test_saying_that_a_pod_has_ended_stops_its_meter_at_once \
  work/test_inbox.py::test_the_summary_has_spend_labels_disks_and_what_policies_would_have_done \
  money/test_keys.py::test_a_signing_key_that_is_disabled_is_found \
  money/test_keys.py::test_with_the_read_key_dead_the_limits_of_a_named_pod_still_hold \
  money/test_settlement.py::test_one_call_settles_every_pod_and_none_follows \
  money/test_admission.py::test_the_price_comes_from_the_catalogue_unless_it_is_given \
  guard/test_chats.py::test_a_dead_chat_is_reported_once_and_catches_up \
  state/test_pause.py::test_the_sweep_keeps_the_newest_snapshots_and_clears_the_rest \
  surviving/test_packs.py::test_a_large_snapshot_is_joined_over_several_calls_and_the_copy_goes_again \
  surviving/test_packs.py::test_the_sweep_keeps_the_old_packs_that_new_snapshots_use_and_no_others \
  surviving/test_recovery.py::test_a_reclaim_becomes_a_clean_move \
  state/test_resume.py::test_a_lost_job_resumes_from_its_rescue_by_hook)

.PHONY: demo setup test test-slow test-wall-clock test-large test-seeds test-ministack \
  test-ministack-all lint build soak bench openapi pins

demo: $(READY)
	$(BIN)/leaseguard demo

setup: $(READY)

# Bytecode is compiled only once.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest
COMPUTING := tests/stack tests/soak tests/release/test_sam.py tests/release/test_benchmarks.py
DEMO := tests/release/test_install.py

test: $(READY)
	$(PYTEST) -n 2 --dist worksteal -m "not slow"

test-slow: test-wall-clock test-large test-seeds

# These tests mostly wait, so there are more workers than cores. The demo needs both to itself.
test-wall-clock: $(READY) $(VASTAI)
	$(PYTEST) -n 3 --dist loadfile -m slow $(addprefix --ignore ,$(COMPUTING) $(DEMO))
	$(PYTEST) -m slow $(DEMO)

test-large: $(READY)
	$(PYTEST) -m slow $(filter-out tests/soak,$(COMPUTING))

test-seeds: $(READY)
	$(PYTEST) -m slow tests/soak

# `make test` keeps most of AWS in memory and skips sockets and threads, for speed. These two do not.
test-ministack: $(READY)
	LEASEGUARD_TEST_TABLE=ministack $(BIN)/pytest -m "not slow" $(ON_MINISTACK)

test-ministack-all: $(READY)
	LEASEGUARD_TEST_TABLE=ministack $(BIN)/pytest -n 2 -m "not slow" tests/stack

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml
	for file in functions/*/*.asl.json; do \
	  npx --yes asl-validator@4.0.0 --no-arn-check --json-path $$file || exit 1; done

build: $(UV)
	$(SAM) build

soak: $(READY)
	$(BIN)/python -m tests.soak --seeds 3000 --jobs 2
	$(BIN)/python -m tests.e2e.agent_seeds
	$(BIN)/python -m tests.soak.mutants

bench: $(READY)
	$(BIN)/python -m bench

openapi: $(READY)
	$(BIN)/python -m leaseguard.api.openapi > docs/openapi.json

# The layer gets the versions that the tests ran with.
pins: $(UV)
	$(UV) pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
	  pyproject.toml --extra local --group dev -o requirements-dev.txt
	$(UV) pip compile --quiet --no-header --no-annotate --generate-hashes --python-version 3.13 \
	  --python-platform aarch64-manylinux_2_34 --group layer -c requirements-dev.txt \
	  -o layers/core/requirements.txt

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

$(READY): $(UV) pyproject.toml requirements-dev.txt
	$(UV) venv --quiet --allow-existing --no-project --python '>=3.11' .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv -r requirements-dev.txt -e .
	touch $@

$(VASTAI): | $(READY)
	$(UV) pip install --quiet --python .venv --target $@ vastai==1.9.1
