"""Detectron2's `.pkl` weights, read without running anything that they name."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError


def _number_type(*arguments: Any) -> np.dtype[Any]:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and only numbers are allowed")
    return dtype


# NumPy's own reducers give its private constructors, wherever this version keeps them.
_NUMPY = {
    "ndarray": object,  # only ever an argument of _reconstruct; called directly it could forge pointers
    "dtype": _number_type,
    "_reconstruct": lambda *_: np.empty(0),
    "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "scalar": np.float32(0).__reduce__()[0],
}
_OTHERS = {("collections", "OrderedDict"): OrderedDict, ("_codecs", "encode"): codecs.encode}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _NUMPY.get(name) if module.partition(".")[0] == "numpy" else _OTHERS.get((module, name))
        if found is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and only arrays and plain containers are allowed")
        return found


def read_zoo_pickle(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            content = _ArraysOnly(file, encoding="latin1").load()
        return {name: torch.tensor(array) for name, array in content.get("model", content).items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(f"{path}: not readable as Detectron2 weights: {error}") from error
