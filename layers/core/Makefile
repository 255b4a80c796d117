# `sam build` calls this. uv fetches the wheels for Lambda's platform on any machine.
PLATFORM ?= aarch64-manylinux_2_34

build-Core:
	uv pip install --quiet -r requirements.txt --require-hashes --only-binary :all: \
	  --python-version 3.13 --python-platform $(PLATFORM) --target "$(ARTIFACTS_DIR)/python"
	cp -R leaseguard "$(ARTIFACTS_DIR)/python/"
	# Lambda cannot store bytecode, and without it a cold start takes three times as long.
	uv run --quiet --no-project --python 3.13 python -m compileall -f -q -j 0 \
	  --invalidation-mode unchecked-hash "$(ARTIFACTS_DIR)/python"
