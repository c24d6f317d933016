"""Build a conda environment from environment.yml with py-rattler, so that conda itself is not needed.

Usage: python tools/make_env.py environment.yml PREFIX
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml
from rattler.exceptions import GatewayError, InstallerError, SolverError

_REASON_LINES = 8


async def build(file: Path, prefix: Path) -> str | None:
    """Returns what went wrong, if anything did."""
    environment = yaml.safe_load(file.read_text(encoding="utf-8"))
    specs: list[str] = environment["dependencies"]
    # As in conda, $CONDA_OVERRIDE_CUDA stands in for the driver's version, and hides the driver if it is empty.
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    drivers = [package for package in (item.into_generic() for item in machine) if package.name.normalized == "__cuda"]
    if drivers:
        # Left to itself the solver takes the CPU builds even beside a driver.
        print(f"Found an NVIDIA driver for CUDA {drivers[0].version}: installing the CUDA builds.", flush=True)
        specs = [spec.replace("cpu*", "cuda*") for spec in specs]
    try:
        records = await rattler.solve(environment["channels"], specs, virtual_packages=machine)
        await rattler.install(records, prefix.resolve(), execute_link_scripts=False, show_progress=sys.stderr.isatty())
    except SolverError as error:
        reason = "\n".join(str(error).splitlines()[:_REASON_LINES])
        if not drivers:
            return f"{reason}\nerror: conda-forge has no builds that satisfy {file} on this machine."
        return (
            f"{reason}\nerror: conda-forge has no CUDA build of Detectron2 and PyTorch that suits this driver "
            f"(CUDA {drivers[0].version}). Update the driver, or take the CPU build: CONDA_OVERRIDE_CUDA= make env"
        )
    except (GatewayError, InstallerError) as error:
        return f"error: the packages could not be fetched or installed: {error}"
    return None


if __name__ == "__main__":
    failure = asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2])))
    if failure:
        print(failure, file=sys.stderr, flush=True)
    # py-rattler's threads can abort an interpreter that is shutting down, after the work is done.
    os._exit(2 if failure else 0)
