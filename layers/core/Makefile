# `sam build` calls this. uv fetches the wheels for Lambda's platform on any machine.
LAYER_PLATFORM ?= aarch64-manylinux_2_34
UV := UV_PYTHON_DOWNLOADS=never .tools/bin/uv

build-Core:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0
	$(UV) pip install --quiet -r requirements.txt --require-hashes --only-binary :all: \
	  --python .tools/bin/python --python-version 3.13 --python-platform $(LAYER_PLATFORM) \
	  --target "$(ARTIFACTS_DIR)/python"
	cp -R leaseguard "$(ARTIFACTS_DIR)/python/"
	find "$(ARTIFACTS_DIR)/python/leaseguard" -name '*.pyc' -delete
	# Lambda cannot store bytecode, and only its own version of Python can compile it.
	if python=$$($(UV) python find --no-project 3.13 2>/dev/null); then \
	  "$$python" -m compileall -f -q -j 0 --invalidation-mode unchecked-hash "$(ARTIFACTS_DIR)/python"; \
	else \
	  echo "With no Python 3.13 here, the layer has no bytecode, so cold starts are slower." >&2; \
	fi
