"""The latency of the four rows of CSDAM-FCOS's table 2: R101 at 800 px, in PyTorch."""

import tempfile
from functools import partial
from pathlib import Path

from pyradet.inference.contender import predicting
from pyradet.timing import Contender, race, table

from .common import arguments, photographs, save_model


def main() -> None:
    args = arguments(__doc__)
    images = photographs(args.data, 1067, 800)
    contenders = dict[str, Contender]()
    with tempfile.TemporaryDirectory() as folder:
        for row in ("fcos", "csdam", "dcn", "both"):
            config = f"ablations/csdam_fcos_table2_{row}.py"
            model = save_model(
                Path(folder, f"{row}.pth"), config, "model.class_threshold=0.0", "model.head.box_bias=2.0"
            )
            contenders[row] = partial(predicting, model, images, device=args.device, runtime="torch")
        print(table(race(contenders, rounds=args.rounds or 4, warm_up=0)))


if __name__ == "__main__":
    main()
