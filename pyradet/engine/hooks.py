"""What happens between steps: progress, evaluation and checkpoints."""

import json
import logging
import signal
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter

from ..checkpoint.format import Checkpoint
from ..errors import Stopped
from ..evaluation.table import HEADLINES, headline, is_training_loss
from ..files import Earlier, WriteError, write_bytes
from ..progress import progress_bar
from .folder import BEST, FINAL, LAST
from .loop import Trainer
from .tensorboard import TensorboardWriter
from .validation import Validation

logger = logging.getLogger(__name__)
_TIMED_EVALUATIONS = 6  # in a run that the clock ends
_VALIDATING_SHARE = 0.2  # the most that they add to its training time


class Progress(HookBase):
    """A progress bar or else lines with an ETA, `metrics.json` and TensorBoard. For the main worker."""

    trainer: Trainer

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def before_train(self) -> None:
        window = self.trainer.options.log_period
        metrics = self.folder / "metrics.json"
        # A resumed run repeats the steps since its checkpoint, and a killed one may have left half a line.
        lines = metrics.read_bytes().split(b"\n")[:-1] if metrics.exists() else []
        kept = [line + b"\n" for line in lines if json.loads(line)["iteration"] < self.trainer.start_iter]
        write_bytes(metrics, b"".join(kept))
        self.writers = [
            JSONWriter(str(metrics), window),
            TensorboardWriter(self.folder / "tensorboard", window, self.trainer.start_iter),
        ]
        self.started = time.perf_counter()
        self.bar = progress_bar(desc="Training", initial=self.trainer.start_iter, total=self.trainer.max_iter)

    def after_step(self) -> None:
        trainer = self.trainer
        options = trainer.options
        done = trainer.iter + 1
        storage = trainer.storage
        self.bar.total = trainer.expected_steps
        self.bar.update()
        if trainer.due(options.log_period):
            learned = {name: value.item() for name, value in trainer.model.learned_scalars().items()}
            storage.put_scalars(smoothing_hint=False, **learned)
            pace = (time.perf_counter() - self.started) / (done - trainer.start_iter)
            latest = storage.latest_with_smoothing_hint(options.log_period)
            losses = "  ".join(f"{name} {value:.3f}" for name, (value, _) in latest.items() if is_training_loss(name))
            left = min(pace * (trainer.max_iter - done), trainer.budget - trainer.elapsed)
            eta = timedelta(seconds=0 if trainer.finished else round(left))
            level = logging.INFO if self.bar.disable else logging.DEBUG  # beside a bar, only in the log file
            logger.log(level, "step %d/%d  eta %s  %.2f s/step  %s", done, trainer.expected_steps, eta, pace, losses)
            self.bar.set_postfix_str(f"loss {latest['total_loss'][0]:.3f}", refresh=False)
            if trainer.finished and trainer.expected_steps == done < trainer.max_iter:
                logger.info("The whole schedule was fitted into train.max_minutes=%g.", options.max_minutes)
            if trainer.finished and learned:
                logger.info("Learned: %s", "  ".join(f"{name} {value:.3f}" for name, value in learned.items()))
        if trainer.due(options.log_period) or trainer.evaluated_at == trainer.iter:
            try:
                for writer in self.writers:
                    writer.write()
            except OSError as error:
                raise WriteError(self.folder / "metrics.json", error.strerror) from error

    def after_train(self) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
        for writer in getattr(self, "writers", ()):
            with suppress(OSError):  # `after_step` has reported it
                writer.close()


class Evaluate(HookBase):
    """Evaluates on the validation split, writes `model_best.pth` and `model_final.pth`, and stops early."""

    trainer: Trainer

    def __init__(self, folder: Path, validation: Validation, template: Checkpoint) -> None:
        self.folder = folder
        self.validation = validation
        self.template = template
        self._seconds = 0.0  # that the last evaluation took
        self._last_at = 0.0  # when it ended, by the run's clock
        # The file itself is the record of the best score, so the two cannot part company in a crash.
        best = Checkpoint.read(folder / BEST) if (folder / BEST).exists() else template
        self.best_score = best.score
        self.best_step = best.iteration
        # One that does not say what it was scored on is from before that was recorded, and is taken at its word.
        is_comparable = best.data.validation in (None, template.data.validation)
        self._is_stale = not is_comparable or best.card.classes != template.card.classes
        if self._is_stale:
            self.best_score = None

    def before_train(self) -> None:
        if self._is_stale and comm.is_main_process():
            earlier = Earlier(self.folder)
            earlier.set_aside(self.folder / BEST)
            logger.warning("%s was chosen on other validation data, and is now in %s.", BEST, earlier.destination)
        if self._is_stale and self.trainer.finished:  # no step is left to write another
            self.validation.run(self.trainer.result)
            if comm.is_main_process():
                self._keep(self.trainer.iter)

    def after_step(self) -> None:
        trainer = self.trainer
        if not (trainer.due(trainer.options.eval_period) or self._is_due_by_the_clock()):
            return
        began = time.perf_counter()
        trainer.weights()  # a diverged model stops here
        losses = self.validation.losses(trainer.result) if trainer.options.validation_loss else {}
        self.validation.run(trainer.result)
        trainer.model.train()
        trainer.evaluated_at = trainer.iter
        if comm.is_main_process():
            self._log(losses)
            self._keep(trainer.iter + 1)
        trainer.finished = comm.all_gather(trainer.finished)[0]
        self._seconds = comm.all_gather(time.perf_counter() - began)[0]
        self._last_at = trainer.elapsed + self._seconds

    def _is_due_by_the_clock(self) -> bool:
        """A time limit may leave few of the steps that `eval_period` counts. The workers share these clocks."""
        trainer = self.trainer
        if not trainer.options.eval_period or trainer.expected_steps == trainer.max_iter:
            return False
        # Until it has been timed: a validation image takes about half as long as a training one.
        pace = trainer.elapsed / (trainer.iter + 1) / self.validation.cfg.dataloader.train.total_batch_size
        seconds = self._seconds or pace * len(self.validation.split) / 2
        interval = max(trainer.budget / _TIMED_EVALUATIONS, seconds / _VALIDATING_SHARE)
        return self._last_at + interval <= trainer.elapsed <= trainer.budget - interval / 2

    def _log(self, losses: dict[str, float]) -> None:
        results = self.validation.results
        storage = self.trainer.storage
        summary = "".join(f"  {name} {value:.3f}" for name, value in losses.items())
        logger.info("Validation at step %d%s\n%s", self.trainer.iter + 1, summary, headline(results))
        storage.put_scalars(smoothing_hint=False, **{f"val/{name}": value for name, value in losses.items()})
        for kind, row in results.items():
            figures = {f"{kind}/{key}": row[key] for key in HEADLINES if row.get(key) is not None}
            storage.put_scalars(smoothing_hint=False, **figures)

    def _keep(self, done: int) -> None:
        trainer = self.trainer
        score = self.validation.score()
        options = trainer.options
        card = msgspec.structs.replace(self.template.card, threshold=self.validation.threshold())
        checkpoint = msgspec.structs.replace(
            self.template, card=card, model=trainer.result.state_dict(), iteration=done, score=score
        )
        # Until a model scores anything, or where nothing can be scored, the latest is the best that is known.
        if not self.best_score or score > self.best_score:
            checkpoint.save(self.folder / BEST)
            self.best_score = score
            self.best_step = done
        elif (
            options.patience
            and not trainer.finished
            and done - self.best_step >= options.patience * options.eval_period
        ):
            logger.info("Stopping early: the best score was at step %d, and %s has it.", self.best_step, BEST)
            trainer.finished = True
        if trainer.finished:
            checkpoint.save(self.folder / FINAL)


class Save(HookBase):
    """Writes `model_last.pth`, which `--resume` reads, and ends the run after a stop signal."""

    trainer: Trainer

    def __init__(self, folder: Path, template: Checkpoint, extras: dict[str, Any]) -> None:
        self.folder = folder
        self.template = template
        self.extras = extras

    def after_step(self) -> None:
        trainer = self.trainer
        if not (trainer.stop_signal or trainer.due(trainer.options.checkpointer.period)):
            return
        done = trainer.iter + 1
        weights = trainer.weights()
        if comm.is_main_process():
            state = trainer.state_dict() | self.extras
            msgspec.structs.replace(self.template, model=weights, iteration=done, trainer=state).save(
                self.folder / LAST
            )
        if trainer.stop_signal and not trainer.finished:
            comm.synchronize()
            name = signal.Signals(trainer.stop_signal).name
            message = f"Stopped by {name} and saved at step {done}. Add --resume to the same command to continue."
            raise Stopped(message, 128 + trainer.stop_signal)
