"""DCNv2 with a 3×3 kernel, beside `torchvision.ops.deform_conv2d`."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision

from pyradet.layers import deform_conv2d
from pyradet.timing import race, table

from .common import arguments

_SHAPES = ((1, 64, 16, 16), (2, 256, 50, 76), (2, 256, 100, 152))


def convolving(stock: bool, shape: tuple[int, ...], backward: bool, device: str) -> Callable[[int], None]:
    batch, channels, *size = shape
    torch.manual_seed(0)
    shapes = (shape, (batch, 18, *size), (batch, 9, *size), (channels, channels, 3, 3))
    x, offset, mask, weight = (torch.randn(*each, device=device, requires_grad=backward) for each in shapes)

    def work(_: int) -> None:
        with torch.set_grad_enabled(backward):
            if stock:
                out = torchvision.ops.deform_conv2d(x, offset, weight, padding=(1, 1), mask=mask)
            else:
                out = deform_conv2d(x, offset, mask, weight, padding=(1, 1))
        if backward:
            out.backward(out.detach())
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def main() -> None:
    args = arguments(__doc__, data=False)
    for shape, rounds in zip(_SHAPES, (20, 7, 2), strict=True):
        for backward in (False, True):
            title = f"{'×'.join(map(str, shape))} {'with backward' if backward else 'forward'}"
            contenders = {
                f"{title}, {name}": partial(convolving, name == "torchvision", shape, backward, args.device)
                for name in ("torchvision", "ours")
            }
            print(table(race(contenders, rounds=args.rounds or rounds, warm_up=0), ""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
