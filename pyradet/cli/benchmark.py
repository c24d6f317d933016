import argparse
import itertools
import json
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from ..data.synthetic import draw_scene
from ..inference.contender import predicting, untrained
from ..inference.inputs import find_inputs
from ..timing import Contender, race, table

_IMAGES = 8


def _images(names: list[str] | None) -> list[np.ndarray]:
    if names is None:
        rng = np.random.default_rng(0)
        return [draw_scene(rng, 640, 480)[0] for _ in range(_IMAGES)]
    inputs, errors = find_inputs(names)
    if errors:
        raise errors[0]
    return list(itertools.islice((frame.pixels for source in inputs for frame in source.frames()), _IMAGES))


def main(args: argparse.Namespace) -> None:
    images = _images(args.images)
    contenders: dict[str, Contender] = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(args.models):
            model = name
            if name.endswith((".py", ".yaml")):
                model = Path(folder, f"{number}.pth")
                untrained(name).save(model)
            for runtime in args.runtime:
                options = {"runtime": runtime, "device": args.device, "size": args.size}
                contenders[f"{name} ({runtime})"] = partial(predicting, model, images, **options)
        timings = race(contenders, rounds=args.rounds)
    print(json.dumps(list(map(asdict, timings)), indent=2) if args.json else table(timings))
