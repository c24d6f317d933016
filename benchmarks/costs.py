"""Parameters and multiply-adds of every config."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from pyradet.config import zoo_names
from pyradet.data.images import fit_size
from pyradet.inference.contender import untrained


def main() -> None:
    """A square image, or 4:3 where the config limits the short side. Mask R-CNN counts its backbone and neck only."""
    print("| Config | Padded input | Parameters, M | GMAC |\n|---|---|---|---|")
    for name in zoo_names():
        checkpoint = untrained(name)
        card = checkpoint.card
        model = checkpoint.build(name).to("meta")
        width, height = fit_size(*((4, 3) if card.short_side else (1, 1)), card.long_side, card.short_side)
        width = model.padded(width)
        height = model.padded(height)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            x = model.backbone(torch.zeros(1, 3, height, width, device="meta"))
            for layer in model.dense_layers[1:] if model.takes_batches else ():
                model.get_submodule(layer)(x if "f1" in x else list(x.values()))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        print(f"| `{name}` | {width}×{height} | {parameters / 1e6:.1f} | {counter.get_total_flops() / 2e9:.1f} |")


if __name__ == "__main__":
    main()
