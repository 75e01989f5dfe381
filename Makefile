# WORLD is auto, node, shared, solo, cpu or recorded.
# ARGS goes to papermill, as in ARGS="-r cases memory", or to JupyterLab.
WORLD ?= auto

# Containers often set this. Each notebook's kernel would then compile matplotlib again.
unexport PYTHONDONTWRITEBYTECODE

# The quick tests of what the probe replaces or hooks inside torch.
ON_NEWEST_TORCH = $(patsubst %,tests/probe/test_%.py,fake_peers collectives shared_gpu steps graphs loaders)

.PHONY: report lab test lint

# Not echoed, as ARGS may hold a URL with a token.
report:
	@bin=$$(env/setup.sh $(WORLD)) && \
	$$bin/python -m papermill run_all.ipynb report.ipynb -r world $(WORLD) $(ARGS)

lab:
	@bin=$$(env/setup.sh lab) && $$bin/python -m jupyterlab run_all.ipynb $(ARGS)

test: lint
	.venv/bin/pytest -n 2 --dist worksteal
	bin=$$(env/setup.sh newest-torch) && $$bin/pytest -n 2 --dist loadfile $(ON_NEWEST_TORCH)

lint:
	env/setup.sh test >/dev/null
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
