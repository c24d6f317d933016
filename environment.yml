# The CPU environment. `make env` swaps each `cpu*` build for `cuda*` where there is an NVIDIA driver.
name: pyradet
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu*
  - torchvision * cpu*
  - numpy <2.5  # for NNCF
  - setuptools <82
  - pip
