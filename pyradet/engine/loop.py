"""The training step, on Detectron2's loop and hooks."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import UserError, some
from ..modeling import Detector
from .average import MovingAverage
from .hook_state import hook_states, load_hook_states
from .options import Train
from .precision import autocast, loss_scaler
from .schedule import fill_momentum

_CURE = "Lower optimizer.lr, set train.clip_norm, or look at those images' labels. No checkpoint holds this step."
_ALMOST_ONE = 1 - 1e-5  # fvcore's schedulers stop short of the end


class Trainer(TrainerBase):
    """A step depends only on the weights, the optimiser's state, the seed and its own number.

    Losses stay on the device until `report` fetches them, so that a GPU is not waited for at every step.

    Attributes:
        finished: whether this step is the last. A hook may set it, on all workers at once.

    Args:
        new_layers: the parameters that are trained alone for the first `options.new_layers_alone` of the run.
    """

    def __init__(
        self,
        model: Detector,
        batches: Iterator[list[dict[str, Any]]],
        optimizer: torch.optim.Optimizer,
        schedule: Callable[[float], float],
        options: Train,
        new_layers: Collection[str],
    ) -> None:
        super().__init__()
        self.model = model.train()
        self.batches = batches
        self.optimizer = optimizer
        self.schedule = schedule
        self.options = options
        self.new_layers = set(new_layers)
        fill_momentum(optimizer)
        self.base_rates = [group["lr"] for group in optimizer.param_groups]
        self.on_gpu = model.device.type == "cuda"
        self.scaler = loss_scaler(model.device, options.amp.enabled)
        self.average = None if options.ema_decay is None else MovingAverage(model, options.ema_decay)
        self.finished = False
        self.evaluated_at: int | None = None  # the last step after which the model was validated
        self.elapsed = 0.0  # seconds of the run so far, by the main worker's clock, as of the last report
        self.budget = math.inf if options.max_minutes is None else 60 * options.max_minutes  # seconds
        self._began = time.monotonic()
        self.stop_request = 0  # a signal that this worker has received
        self.stop_signal = 0  # one that any has, as of the last report
        self._trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self._alone: bool | None = None
        self._network: nn.Module = model
        self._unreported: list[tuple[int, list[str], dict[str, Tensor]]] = []
        self._last_files: list[str] = []

    def _enter_stage(self, where: float) -> None:
        alone = bool(self.new_layers) and where < self.options.new_layers_alone
        if alone == self._alone:
            return
        self._alone = alone
        self._network = self.model  # the old wrapper's hooks go with it
        for name, parameter in self._trainable.items():
            parameter.requires_grad_(not alone or name in self.new_layers)
        if comm.get_world_size() > 1:
            devices = [torch.cuda.current_device()] if self.on_gpu else None
            self._network = DistributedDataParallel(self.model, device_ids=devices, broadcast_buffers=False)

    def train(self, start_iter: int, max_iter: int) -> None:
        """Detectron2's loop, but for ending when `finished`."""
        self.iter = self.start_iter = start_iter
        self.max_iter = max_iter
        self._began = time.monotonic() - self.elapsed
        self.finished |= start_iter == max_iter
        with EventStorage(start_iter) as self.storage:
            try:
                self.before_train()
                hook_states(self._hooks)  # one that cannot be saved is refused now, and not at the first checkpoint
                while not self.finished:
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
            finally:
                self.after_train()

    def run_step(self) -> None:
        where = max(self.iter / self.max_iter, min(_ALMOST_ONE, self.elapsed / self.budget))  # the share that is done
        self._enter_stage(where)
        for group, rate in zip(self.optimizer.param_groups, self.base_rates, strict=True):
            group["lr"] = rate * self.schedule(where)
        start = time.perf_counter()
        batch = next(self.batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        self.storage.put_scalar("lr", self.optimizer.param_groups[0]["lr"], smoothing_hint=False)

        # What the model draws at random depends only on the step, so a resumed run draws the same.
        seeds = np.random.SeedSequence([self.options.seed, self.iter, comm.get_rank()])
        torch.manual_seed(seeds.generate_state(1)[0])
        count = self.options.accumulate
        parts = [self._backward(batch[part::count], last=part == count - 1) for part in range(count)]
        for hook in self._hooks:
            getattr(hook, "after_backward", lambda: None)()  # Detectron2 0.6's hooks lack it
        if self.options.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._trainable.values(), self.options.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.average is not None:
            self.average.update(self.iter)

        losses = {name: torch.stack([part[name] for part in parts]).mean() for name in parts[0]}
        self._unreported.append((self.iter, _files(batch), losses))
        self.finished = self.iter + 1 == self.max_iter
        if not self.on_gpu or self.due(self.options.log_period):
            self.report()
        self.finished |= self.elapsed >= self.budget

    def _backward(self, batch: list[dict[str, Any]], *, last: bool) -> dict[str, Tensor]:
        """Add one part's share of the gradient. Workers exchange gradients only after the last."""
        network = self._network
        with network.no_sync() if isinstance(network, DistributedDataParallel) and not last else nullcontext():
            try:
                with autocast(self.model.device, batch) if self.options.amp.enabled else nullcontext():
                    losses = network(batch)
            except FloatingPointError as error:  # Detectron2's RPN checks its own output
                raise UserError(_not_finite("The output of the proposal network", self.iter, _files(batch))) from error
            self.scaler.scale(torch.stack(list(losses.values())).sum() / self.options.accumulate).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def request_stop(self, signal_number: int) -> None:
        """Have the run saved and stopped after this step."""
        self.stop_request = signal_number

    @property
    def expected_steps(self) -> int:
        """How many the run will have taken, once this step is done. Under a time limit, that is an estimate."""
        done = self.iter + 1
        if self.elapsed >= self.budget:
            return done
        return round(min(self.max_iter, done * self.budget / max(self.elapsed, 1e-9)))

    def due(self, period: int) -> bool:
        """Whether this step ends a period, or the run."""
        return self.finished or (period > 0 and (self.iter + 1) % period == 0)

    def report(self) -> None:
        """Share the losses and stop requests among the workers, and store the losses. All workers must call it."""
        steps = [
            (step, files, {name: loss.item() for name, loss in losses.items()})
            for step, files, losses in self._unreported
        ]
        self._unreported = []
        if not steps:
            return
        shared = comm.all_gather((steps, self.stop_request, time.monotonic() - self._began))
        steps_by_worker, requests, clocks = zip(*shared, strict=True)
        self.stop_signal = max(requests)
        self.elapsed = clocks[0]
        for workers in zip(*steps_by_worker, strict=True):  # one step, as each worker saw it
            for step, files, losses in workers:
                if broken := [name for name, loss in losses.items() if not math.isfinite(loss)]:
                    raise UserError(_not_finite(" + ".join(broken), step, files))
            means = {name: np.mean([losses[name] for *_, losses in workers]) for name in workers[0][2]}
            self.storage.put_scalars(total_loss=sum(means.values()), **means)
        self._last_files = steps[-1][1]

    def weights(self) -> dict[str, Tensor]:
        """The state dict, provided that it is fit to save. All workers must call it."""
        self.report()
        weights = self.model.state_dict()
        if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
            raise UserError(_not_finite(f"The update of {some(broken, 2)}", self.iter, self._last_files))
        return weights

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "average": None if self.average is None else self.average.model.state_dict(),
            "hooks": hook_states(self._hooks),
            "elapsed": self.elapsed,
            "ended_under": self._limits() if self.finished else None,
        }

    def _limits(self) -> list[float | None]:
        """A run that has ended goes on only if one of these changes."""
        return [self.options.max_iter, self.options.max_minutes, self.options.patience]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimiser's running averages come from the checkpoint; its settings stay the config's."""
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
        fill_momentum(self.optimizer)
        # A fused optimiser walks a parameter and its state in step, so they must lie alike in memory.
        for parameter, values in self.optimizer.state.items():
            for key, value in values.items():
                if isinstance(value, Tensor) and value.shape == parameter.shape and value.ndim:
                    values[key] = torch.empty_like(parameter).copy_(value)
        load_hook_states(self._hooks, state.get("hooks", {}))
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if self.average is not None and state["average"] is not None:
            self.average.model.load_state_dict(state["average"])
        self.elapsed = state["elapsed"]
        self.finished = state["ended_under"] == self._limits()

    @property
    def result(self) -> Detector:
        """The model that is evaluated and kept."""
        return self.model if self.average is None else self.average.model


def _files(batch: list[dict[str, Any]]) -> list[str]:
    return [item["file_name"] for item in batch]


def _not_finite(term: str, step: int, files: list[str]) -> str:
    return f"{term} is not finite at step {step + 1}, on {some(files, 8)}. {_CURE}"
