import json
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import av
import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from pyradet.checkpoint.format import Checkpoint
from pyradet.cli import main
from pyradet.config import load_config
from pyradet.data.dataset import open_dataset
from pyradet.data.images import read_image
from pyradet.data.split import OBJECT, Packed, Split
from pyradet.modeling import registry
from pyradet.nodes import resolve

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"

# Each fine-tuning recipe, narrowed until it trains in seconds. A new detector joins the contract suite here.
DETECTORS = {
    "mft": ["model.backbone.channels=[32,32,32]", "model.hidden=16"],
    "csdam_fcos": ["model.backbone.out_channels=64", "model.tower_depth=1"],
    "improved_fpn": [
        "model.backbone.out_channels=16",
        "model.roi_heads.box_head.fc_dims=[64,64]",
        "model.roi_heads.batch_size_per_image=32",
        "model.roi_heads.masks_per_image=4",
        "model.proposal_generator.post_nms_topk=[50,100]",
        "model.proposal_generator.pre_nms_topk=[100,100]",
    ],
}
NARROW_DETR = [
    "model.backbone.bottom_up.trunk.trunk.trunk.depth=18",
    "model.backbone.bottom_up.trunk.trunk.trunk.width=4",
    "model.backbone.bottom_up.trunk.trunk.width=16",
    "model.backbone.bottom_up.trunk.trunk.depth=1",
    "model.backbone.bottom_up.channels=[8,8,16,16]",
]
TINY = [
    "model.backbone.bottom_up.width=8",
    "model.backbone.bottom_up.freeze_at=0",
    "image_size.long_side=96",
    "dataset.max_detections=100",
    "optimizer.params.trunk_factor=1",
    "train.init_checkpoint=None",
    "train.max_iter=4",
    "train.eval_period=0",
]


def train_arguments(name, data, out, *extra):
    config = ["--config-file", f"finetune/{name}_R18.py", "--data", data]
    return [str(item) for item in ("train", *config, *TINY, *DETECTORS[name], f"train.output_dir={out}", *extra)]


def train(name, data, out, *extra):
    return main(train_arguments(name, data, out, *extra))


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def start(arguments, launcher=(), **options):
    """The command in a process, and a process group, of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    return subprocess.Popen([sys.executable, *launcher, "-m", "pyradet", *map(str, arguments)], **pipes, **options)


def finish(process, status=0):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def build(config, *overrides):
    torch.manual_seed(0)
    return registry.build(registry.describe(resolve(load_config(config, overrides).model)))


def tiny(name, *overrides):
    return build(f"finetune/{name}_R18.py", *TINY, *DETECTORS[name], "dataset.num_classes=3", *overrides)


def randomise(model):
    """Move gates, offsets and norms off the values at which they would hide a mistake."""
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if key.endswith("running_var"):
                tensor.uniform_(0.7, 1.4)
            elif tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor) * (0.1 if tensor.ndim == 1 else 0.01))
    return model


def random_boxes(count, height, width, generator=None):
    size = torch.tensor([width, height])
    first, second = torch.rand(2, count, 2, generator=generator) * (size - 1)
    return torch.cat([first.minimum(second), first.maximum(second) + 1], 1)


def sample(height, width, objects):
    """A training input of noise, with boxes and no masks."""
    instances = Instances(
        (height, width), gt_boxes=Boxes(random_boxes(objects, height, width)), gt_classes=torch.randint(3, (objects,))
    )
    return {"image": torch.randint(256, (3, height, width), dtype=torch.uint8), "instances": instances}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def weights(path):
    return torch.load(path, weights_only=True)["model"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def assert_same_detections(first, second, atol=1e-3):
    assert len(first) == len(second) > 0
    assert first.pred_classes.tolist() == second.pred_classes.tolist()
    torch.testing.assert_close(first.scores, second.scores, rtol=0, atol=atol)
    torch.testing.assert_close(first.pred_boxes.tensor, second.pred_boxes.tensor, rtol=0, atol=50 * atol)


def wait_for_step(process, step):
    """Read a run's output until it reports that step or a later one."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if line.startswith("step ") and int(line.split()[1].partition("/")[0]) >= step:
            return
    raise AssertionError("".join(lines))


def interrupted(monkeypatch, step, *arguments):
    """Train until just after that step's `model_last.pth` is written."""
    own = Checkpoint.save

    def save_and_die(checkpoint, path):
        own(checkpoint, path)
        if checkpoint.iteration == step and path.name == "model_last.pth":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_die)
        assert train(*arguments) == 130


def metric(folder, key):
    rows = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    return [row[key] for row in rows if key in row]


def bare_split(sizes, **columns):
    """Images of these widths and heights, with no files, and objects with these columns of `OBJECT`."""
    objects = np.zeros(len(next(iter(columns.values()))), OBJECT)
    for name, values in columns.items():
        objects[name] = values
    nothing = Packed.of([])
    return Split(
        list("abc"), {}, nothing, Packed.of([b"%d" % n for n in range(len(sizes))]), np.array(sizes), objects, nothing
    )


def read_back(root, **options):
    """A dataset, in the form that `writers` takes."""
    dataset = open_dataset(root, as_read=True, **options)
    dataset.raise_errors()
    return {
        name: sorted(
            (
                unicodedata.normalize("NFC", Path(record["file_name"]).stem),
                (record["width"], record["height"]),
                [(dataset.classes[a["category_id"]], np.round(a["bbox"], 4).tolist()) for a in record["annotations"]],
            )
            for record in split
        )
        for name, split in dataset.splits.items()
    }


def messages(root, severity="error"):
    return [f"{Path(p.file).name}: {p.message}" for p in open_dataset(root).problems if p.severity == severity]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def moving_clip(path, picture, frames=12):
    """A lossless video in which the picture drifts a few pixels to the right."""
    pixels = np.pad(read_image(picture), ((0, 0), (frames, 0), (0, 0)), mode="edge")
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream("png", rate=25, width=96, height=72, pix_fmt="rgb24")
        for number in range(frames):
            left = frames - number // 4
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels[:, left : left + 96].copy())))
        container.mux(video.encode())
    return path
