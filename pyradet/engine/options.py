"""The config's plain sections, with their defaults and limits."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from ..errors import UserError
from ..nodes import check_keys

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(gt=0)]
S = TypeVar("S", bound=Struct)


class Checkpointer(Struct):
    period: Count = 1000  # steps between saves of model_last.pth; 0 saves only at the end


class Amp(Struct):
    enabled: bool = True  # float16 on a GPU; bfloat16 on a CPU that has instructions for it


class Train(Struct):
    max_iter: Positive = 1000
    max_epochs: Amount | None = None  # takes the place of max_iter
    max_minutes: Amount | None = None  # the plan uses this time, and the schedule speeds up as needed to end by then
    patience: Positive | None = None  # end after this many evaluations without a better score
    output_dir: str = "output"
    init_checkpoint: str | None = None
    init_format: Literal["RGB", "BGR"] | None = None  # the input of a whole state dict, which records none
    seed: Count = 0
    device: str = "auto"  # cuda where there is a GPU, and otherwise cpu
    eval_period: Count = 5000  # 0 evaluates only at the end
    log_period: Positive = 20
    checkpointer: Checkpointer = field(default_factory=Checkpointer)
    amp: Amp = field(default_factory=Amp)
    clip_norm: Amount | None = None  # the limit on the gradient's norm
    accumulate: Positive = 1  # each worker's batch goes through the model in this many parts
    ema_decay: Annotated[float, Meta(gt=0, lt=1)] | None = None  # evaluate and keep a moving average of the weights
    validation_loss: bool = False  # also measure the losses on the validation split, at each evaluation
    flip_test: bool = False  # the reported figures also use each image's mirror image
    cudnn_benchmark: bool = False  # worth setting where every batch has one size
    compile: bool = False  # torch.compile the dense layers, which takes minutes and so suits long runs
    # The share of the run in which only the layers that `init_checkpoint` lacks are trained.
    new_layers_alone: Annotated[float, Meta(ge=0, le=1)] = 0.0
    new_layers: list[str] = []  # prefixes of further parameters that count as such, although they are loaded


class Plan(Struct):
    """`dataset.plan`, which only the recipes that fit themselves to the data and the device have."""

    least_steps: Positive = 1000  # the recipe's length on a small dataset and a slow CPU
    budget_steps: Positive = 1000  # what two cores with bfloat16 finish within a quarter of an hour
    detail: Amount = 1.0  # how many times the usual pixels across a small object the model can use
    zoom: Amount = 1.0  # where objects are small, how much larger images are in prediction than in training
    late_stages: list[str] = []  # the modules of a frozen trunk that do learn
    early_stages: list[str] = []  # and those that join them, given the time
    # `prepare` chooses these; see `plan.py`.
    long_side: Positive = 320
    crop_fraction: Amount = 0.8
    steps: Positive = 1000
    eval_period: Count = 500
    trainable: list[str] = []
    scale: list[float] = field(default_factory=lambda: [0.8, 1.25])  # of the crop
    colour: float = 0.2  # the strength of its jitter
    ema_decay: float | None = None


class Data(Struct):
    path: str | list[str] | None = None  # what --data sets
    registered: dict[str, str] | None = None  # without a path: each split's name in Detectron2's catalog
    source: Any = None  # without either: a LazyCall that reads a standard dataset
    exif: str = "auto"
    val_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2  # of the images, held out where there is no validation split
    # `prepare` fills these in from the data; the rest of the config refers to them.
    train: str | None = None  # the names in the catalog of the splits to train on and to evaluate
    test: str | None = None
    num_classes: Positive = 80
    has_masks: bool = True
    max_detections: Positive = 100  # raised where an image has more objects


class ImageSize(Struct):
    long_side: Annotated[int, Meta(ge=32)] = 512
    short_side: Annotated[int, Meta(ge=32)] | None = None


def defaults(section: type[Struct], **values: Any) -> dict[str, Any]:
    """A section for a config file, with every key present so that it can be overridden."""
    return msgspec.to_builtins(section()) | values


def _check(values: Any, template: Any, path: str) -> None:
    if isinstance(values, dict) and isinstance(template, dict):
        check_keys(values, template, path)
        for key, value in values.items():
            _check(value, template[key], f"{path}{key}.")


def read_section(values: dict[str, Any], section: type[S], name: str) -> S:
    _check(values, defaults(section), f"{name}.")
    try:
        return msgspec.convert(values, section)
    except msgspec.ValidationError as error:
        raise UserError(str(error).replace("`$", f"`{name}")) from None
