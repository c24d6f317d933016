"""Parameters and multiply-adds of every config, and the latency of CSDAM-FCOS's ablation rows."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from pyradet.config import zoo_names
from pyradet.data.images import fit_size
from pyradet.inference.benchmark import predicting, untrained
from pyradet.timing import race, table

from .common import arguments, photographs, save_model


def sizes() -> None:
    """A square image, or 4:3 where the config limits the short side. Mask R-CNN counts its backbone and neck only."""
    print("| Config | Input | Parameters, M | GMAC |\n|---|---|---|---|")
    for name in zoo_names():
        checkpoint = untrained(name)
        card, model = checkpoint.card, checkpoint.build(name).to("meta")
        width, height = fit_size(*((4, 3) if card.short_side else (1, 1)), card.long_side, card.short_side)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            x = model.backbone(torch.zeros(1, 3, model.padded(height), model.padded(width), device="meta"))
            for layer in model.dense_layers[1:] if model.takes_batches else ():
                model.get_submodule(layer)(x if "f1" in x else list(x.values()))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        print(f"| `{name}` | {width}×{height} | {parameters / 1e6:.1f} | {counter.get_total_flops() / 2e9:.1f} |")


def main() -> None:
    args = arguments(__doc__, ["sizes", "ablation"])
    if "sizes" in args.only:
        sizes()
    if "ablation" in args.only:
        images = photographs(args.data, 1067, 800)
        with tempfile.TemporaryDirectory() as folder:
            contenders = {}
            for row in ("fcos", "csdam", "dcn", "both"):
                config = f"ablations/csdam_fcos_table2_{row}.py"
                model = save_model(Path(folder, f"{row}.pth"), config, "model.class_threshold=0.0")
                contenders[row] = partial(predicting, model, images, device=args.device, runtime="torch")
            print(table(race(contenders, rounds=args.rounds or 3, warm_up=0)))


if __name__ == "__main__":
    main()
