"""Training and evaluation runs: one process or many, on CPUs or GPUs."""
