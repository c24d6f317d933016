"""Runtimes and flip testing in Detectron2's convention, where a model maps dicts with an `image` to `instances`."""

from collections.abc import Callable, Sequence
from typing import Any

from ..data.found import Found
from ..modeling.outputs import to_instances
from .flip import merge_views
from .runtime import Runtime, Scaled

Items = Sequence[dict[str, Any]]
Model = Callable[[Items], Items]


def as_model(runtime: Runtime) -> Model:
    """Its images must be RGB."""

    def model(inputs: Items) -> Items:
        images = [Scaled(item["image"].permute(1, 2, 0).numpy(), (item["height"], item["width"])) for item in inputs]
        return [{"instances": to_instances(found)} for found in runtime(images)]

    return model


def with_flip(model: Model, inputs: Items) -> Items:
    """As `model(inputs)`, averaged with what it finds in their mirror images."""
    mirrored = [item | {"image": item["image"].flip(2)} for item in inputs]
    found = [Found.of(output["instances"]) for output in model([*inputs, *mirrored])]
    pairs = zip(found[: len(inputs)], found[len(inputs) :], strict=True)
    return [{"instances": to_instances(merge_views(*pair))} for pair in pairs]
