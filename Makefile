PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
SUITES := .venv-suites
D3RLPY := .venv-d3rlpy

.PHONY: demo test test-slow test-slow-offline test-cluster suites test-suites lint docs faults bench

demo: $(VENV)/.tolman
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/tolman train CartPole-v1 --steps 50k --out $$run && $(BIN)/tolman eval $$run

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/.test $(VENV)/.slow
	$(BIN)/pytest -n 2 --dist worksteal -m "slow or long"

# The same, without those that take minutes each, or need PyTorch or a model hub.
test-slow-offline: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist worksteal -m "slow and not long and not pretrained"

test-cluster: $(VENV)/.test $(VENV)/.cluster
	.ci/loopback-only $(BIN)/pytest -m cluster

suites:
	$(MAKE) VENV=$(SUITES) $(SUITES)/.test $(SUITES)/.suites

test-suites: suites
	$(SUITES)/bin/pytest -n 2 --dist worksteal -m suites

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

faults: $(VENV)/.bench
	$(BIN)/python -m benchmarks faults

# `make bench ONLY="cartpole pong"` runs some sections and keeps the others' results.
bench: suites $(VENV)/.bench $(PEERS)/.installed $(D3RLPY)/.installed
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(ONLY)

$(VENV)/.tolman: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.slow $(VENV)/.cluster $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench $(VENV)/.suites: $(VENV)/.%: $(VENV)/.tolman
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@

# It pins an older Gymnasium than the other peers have.
$(D3RLPY)/.installed:
	$(PYTHON) -m venv $(D3RLPY)
	$(D3RLPY)/bin/python -m pip install --quiet "d3rlpy==2.8.1" "gymnasium[mujoco]"
	touch $@
