"""Build a conda environment from environment.yml with py-rattler, so that conda itself is not needed.

Usage: python tools/make_env.py environment.yml PREFIX
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def build(file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(file.read_text(encoding="utf-8"))
    specs: list[str] = environment["dependencies"]
    machine = rattler.VirtualPackage.detect()
    if any(package.into_generic().name.normalized == "__cuda" for package in machine):
        # Left to itself the solver takes the CPU builds even beside a driver.
        print("Found an NVIDIA driver: installing the CUDA builds.", flush=True)
        specs = [spec.replace("cpu*", "cuda*") for spec in specs]
    records = await rattler.solve(environment["channels"], specs, virtual_packages=machine)
    await rattler.install(records, prefix.resolve(), execute_link_scripts=False, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # py-rattler's threads can abort an interpreter that is shutting down, after the work is done
