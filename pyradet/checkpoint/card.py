"""What a trained model's user needs to know besides its weights. Checkpoints and ONNX files both carry it."""

import msgspec

DEFAULT_THRESHOLD = 0.3


class Card(msgspec.Struct, kw_only=True):
    classes: list[str]
    category_ids: list[int]  # each class's id in the training data
    long_side: int  # images are scaled to the largest size within this and `short_side`
    short_side: int | None = None
    threshold: float = DEFAULT_THRESHOLD  # the best F1 on the validation split, once evaluated
