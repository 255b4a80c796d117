# `sam build` calls this. uv fetches the wheels for Lambda's platform on any machine.
LAYER_PLATFORM ?= aarch64-manylinux_2_34
UV := .tools/bin/uv

build-Core:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0
	$(UV) pip install --quiet -r requirements.txt --require-hashes --only-binary :all: \
	  --python-version 3.13 --python-platform $(LAYER_PLATFORM) --target "$(ARTIFACTS_DIR)/python"
	cp -R leaseguard "$(ARTIFACTS_DIR)/python/"
	# Lambda cannot store bytecode, and without it a cold start takes three times as long.
	$(UV) run --quiet --no-project --python 3.13 python -m compileall -f -q -j 0 \
	  --invalidation-mode unchecked-hash "$(ARTIFACTS_DIR)/python"
