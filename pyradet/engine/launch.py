"""Starting workers: on GPUs over NCCL or CPUs over gloo, by ourselves or under torchrun."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..allocator import keep_freed_memory
from ..errors import Stopped, UserError
from ..stopping import on_stop_signals


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.device_count() else "cpu"
    if device.partition(":")[0] not in ("cpu", "cuda"):
        raise UserError(f"train.device is {device!r}; choose auto, cpu, cuda or cuda:N.")
    return device


@dataclass(frozen=True)
class Cluster:
    device: str  # cpu, cuda, or for a single worker any torch device
    workers: int = 1  # on each machine
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"

    @classmethod
    def plan(cls, device: str, workers: int, machines: int = 1, machine_rank: int = 0, url: str = "auto") -> "Cluster":
        if _under_torchrun():
            workers = int(os.environ["LOCAL_WORLD_SIZE"])
            url = "env://"
            machines = int(os.environ["WORLD_SIZE"]) // workers
            machine_rank = int(os.environ["RANK"]) // workers
        gpus = torch.cuda.device_count()
        device = choose_device(device) if workers or device != "auto" else "cpu"
        workers = max(1, workers)
        if device.startswith("cuda") and gpus < workers:
            cure = f"Pass --num-gpus {gpus}, or set" if gpus else "Set"
            raise UserError(f"The run needs {workers} GPUs and this machine has {gpus}. {cure} train.device=cpu.")
        if ":" in device and workers > 1:
            raise UserError(f"train.device={device} is one GPU. Choose several with $CUDA_VISIBLE_DEVICES.")
        if machines > 1 and url == "auto":
            raise UserError("--num-machines needs --dist-url tcp://HOST:PORT, where HOST is the machine of rank 0.")
        if not 0 <= machine_rank < machines:
            raise UserError(f"--machine-rank must be from 0 to {machines - 1}.")
        return cls(device, workers, machines, machine_rank, url)

    @property
    def size(self) -> int:
        return self.workers * self.machines

    @property
    def leads(self) -> bool:
        """Whether this process is the main worker, or will start it."""
        return os.environ["RANK"] == "0" if _under_torchrun() else self.machine_rank == 0

    def __str__(self) -> str:
        total = self.size
        if self.device != "cpu":
            return f"Running on {total} GPU{'s' * (total > 1)}."
        reason = "Running" if torch.cuda.device_count() else "No GPU found: running"
        return f"{reason} {total} CPU workers over gloo." if total > 1 else f"{reason} on the CPU."


def _under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))


def launch(main: Callable[[], None], cluster: Cluster) -> None:
    """Run `main` in each of this machine's workers. If one fails, the others are ended."""
    if cluster.size == 1:
        main()
    elif _under_torchrun():
        _work(int(os.environ["LOCAL_RANK"]), main, cluster, cluster.url)
    else:
        with tempfile.TemporaryDirectory() as folder:
            _spawn(main, cluster, Path(folder, "store").as_uri() if cluster.url == "auto" else cluster.url)


def _spawn(main: Callable[[], None], cluster: Cluster, url: str) -> None:
    outcomes = mp.get_context("spawn").SimpleQueue()
    # A config or a hook may hold classes from the user's script, which a new process could not import.
    payload = cloudpickle.dumps(main)
    context: Any = mp.start_processes(_child, (payload, cluster, url, outcomes), cluster.workers, join=False)

    def forward(number: int) -> None:
        for process in context.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    failure = None
    with on_stop_signals(forward):
        try:
            while not context.join(grace_period=2):
                pass
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            failure = error
    if not outcomes.empty():  # the cause, of which the other workers' failures are only effects
        raise outcomes.get()
    if failure is not None:
        raise Stopped(f"A worker died, so the run has stopped; --resume continues it.\n{failure}", 1)


def _child(local_rank: int, payload: bytes, cluster: Cluster, url: str, outcomes: Any) -> None:
    keep_freed_memory()
    try:
        _work(local_rank, cloudpickle.loads(payload), cluster, url)
    except (UserError, Stopped) as outcome:
        outcomes.put(outcome)
        sys.exit(isinstance(outcome, UserError))


def _work(local_rank: int, main: Callable[[], None], cluster: Cluster, url: str) -> None:
    if cluster.device == "cpu":
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // cluster.workers))
    elif cluster.device == "cuda":
        torch.cuda.set_device(local_rank)
    if cluster.machines == 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # nothing outside needs to reach these workers
    dist.init_process_group(
        "gloo" if cluster.device == "cpu" else "nccl",
        init_method=url,
        world_size=cluster.size,
        rank=cluster.machine_rank * cluster.workers + local_rank,
        timeout=timedelta(hours=2),
    )
    # Detectron2 0.6 has no public way to set the group of one machine's workers.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(cluster.workers)
    main()
    comm.synchronize()
    dist.destroy_process_group()
