PYTHON ?= python3
BIN := .conda/bin
# Packages in ~/.local must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: env demo test benchmark

env: .conda/.installed

.conda/.built: environment.yml tools/make_env.py
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/python -m pip install --quiet "py-rattler>=0.15" pyyaml
	.bootstrap/bin/python tools/make_env.py environment.yml .conda
	rm -r .bootstrap
	@# Conda's packages come without bytecode, which would treble start-up wherever it cannot be written later.
	$(BIN)/python -W ignore -m compileall -qq -j0 .conda/lib/python3.12 || true
	touch $@

.conda/.installed: .conda/.built setup.cfg
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --root-user-action=ignore --editable ".[dev]"
	@# The tests run exports on OpenCV 4, which cannot share a folder with a later one.
	$(BIN)/python -m pip install --quiet --root-user-action=ignore --no-deps --upgrade --target .conda/opencv4 "opencv-python-headless>=4.12,<5"
	touch $@

# Triton and torch.compile look on the PATH for the environment's compilers.
demo benchmark test: private export PATH := $(CURDIR)/$(BIN):$(PATH)

demo: env
	$(BIN)/python -m pyradet demo $(if $(DATA),--data "$$DATA")

benchmark: env
	$(BIN)/python -m benchmarks.inference --only mft fcos mask_rcnn --data "$$DATA" --device $(or $(DEVICE),cpu)
	$(BIN)/python -m benchmarks.training --data "$$DATA" --device $(or $(DEVICE),cpu)

test: env
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/python -m pytest -n 2 --dist worksteal
