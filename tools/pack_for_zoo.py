"""Keep only what a run has trained, in half precision, as the zoo's `own_file`.

Usage: python tools/pack_for_zoo.py output/finetune/mft_voc/model_final.pth pyradet/checkpoint/zoo/mft_voc.pth
"""

import sys
from pathlib import Path

from pyradet.checkpoint.format import Checkpoint
from pyradet.modeling import Frozen


def pack(source: Path, destination: Path) -> None:
    checkpoint = Checkpoint.read(source)
    modules = checkpoint.build(source).named_modules()
    frozen = tuple(f"{name}." for name, module in modules if isinstance(module, Frozen))
    trained = {name: tensor for name, tensor in checkpoint.model.items() if not name.startswith(frozen)}
    # A norm's variance can pass half precision's range, and vectors take no room.
    checkpoint.model = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in trained.items()}
    checkpoint.trainer = None
    checkpoint.save(destination)


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]))
