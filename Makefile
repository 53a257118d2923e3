# uv installs everything into .venv. If it is missing, pip puts it into .uv, outside the system's packages.
UV := $(or $(shell command -v uv 2>/dev/null),.uv/bin/uv)
PYTHON ?= python3
RUN := $(UV) run --frozen --all-extras

.PHONY: run setup demo test test-postgres test-latest chaos peers bench lint

run: | $(UV)
	@$(UV) sync --frozen --all-extras --no-dev --inexact
	@exec .venv/bin/hubbub serve

setup: | $(UV)
	@$(RUN) --no-dev hubbub setup

demo: | $(UV)
	@$(RUN) python -m tests.demo

test: | $(UV)
	$(RUN) pytest -n 4 -q -m "not postgres" $(ARGS)

# All that needs PostgreSQL, and the same behaviour again with each service a cluster of one.
test-postgres: | $(UV)
	DATABASE=postgres $(RUN) pytest -n 4 -q -m "postgres or behaviour" $(ARGS)

# .venv is held back by one extra (see docs/install.md), but pip's users have the latest Python.
test-latest: | $(UV)
	UV_PROJECT_ENVIRONMENT=.uv/latest $(UV) run --frozen --extra all -p 3.15 pytest -n 4 -q -m "not postgres" $(ARGS)

chaos: | $(UV)
	$(RUN) python -m tests.chaos $(ARGS)

# The bots that `make bench` runs beside Hubbub, once this has installed them.
peers: | $(UV)
	$(UV) venv -q --allow-existing .peers/nanobot
	$(UV) pip install -q -p .peers/nanobot nanobot-ai==0.5.0 'python-telegram-bot[socks,webhooks]' 'python-socks[asyncio]<3'
	$(UV) pip install -q -p .peers/nanobot --no-deps llama-index-core  # for a vocabulary that nanobot would download
	$(UV) venv -q --allow-existing .peers/hermes
	$(UV) pip install -q -p .peers/hermes hermes-agent python-telegram-bot aiohttp

bench: | $(UV)
	$(RUN) python -m tests.benchmark.measure $(ARGS)

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) mypy --no-namespace-packages skills/builtin/*/scripts/*.py
	$(RUN) lint-imports

.uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .uv uv
