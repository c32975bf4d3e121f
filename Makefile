PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEVICE ?= cuda
OLDEST := .venv/oldest
PEER := .venv-peer/installed
# The tests' models are too small to gain from a second thread.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest -q
# The engine, the loader, and each command once.
ON_OLDEST := tests/engine/test_attribute.py tests/engine/test_patch.py tests/model/test_saved.py \
	tests/model/test_beside.py tests/cli/test_commands.py::test_the_main_job_from_rows_to_a_page \
	tests/devices -k "not cuda and not mps and not each_method"

.PHONY: install demo test browser llama lint suite oldest packaged benchmark gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. Some libraries ship files for other Pythons, which fail here.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

# The lowest torch and transformers that pyproject.toml allows. constraints.txt has the newest.
$(OLDEST)/installed: $(INSTALLED) scripts/install-oldest
	scripts/install-oldest $(abspath $(OLDEST))
	touch $@

$(PEER): benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --requirement $<
	touch $@

demo: install
	$(BIN)/wirework stability openai-community/gpt2 ioi --by template --metric logit-diff --out runs/demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test:
	$(MAKE) --jobs 2 browser llama lint suite oldest packaged

browser:
	@scripts/install-chromium

llama: install
	@scripts/install-llama $(abspath .venv/llama)

suite: install browser llama
	$(PYTEST) -n 2 --dist worksteal

oldest: $(OLDEST)/installed
	$(ONE_THREAD) $(OLDEST)/bin/python -m pytest -q -p no:cacheprovider $(ON_OLDEST)

packaged: install
	OMP_NUM_THREADS=1 scripts/check-install

benchmark: install $(PEER)
	$(BIN)/python benchmarks/speed.py

gpu-check: install
	@$(BIN)/python -c "import torch; torch.empty(0, device='$(DEVICE)')" 2> /dev/null || \
		{ echo "torch cannot use $(DEVICE) here. Name another device with DEVICE=."; exit 1; }
	WIREWORK_DEVICE=$(DEVICE) $(PYTEST) tests/devices
	$(BIN)/python benchmarks/device.py --device $(DEVICE)
