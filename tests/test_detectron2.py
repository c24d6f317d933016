"""A prepared config is Detectron2's own kind of thing, and Detectron2's parts fit into ours."""

import copy
import logging
import random
import signal
import uuid

import numpy as np
import pytest
import torch
from detectron2 import model_zoo as stock_zoo
from detectron2.config import LazyCall as L
from detectron2.config import instantiate
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data import transforms as T
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import HookBase, SimpleTrainer, hooks
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.structures import Instances
from detectron2.utils.video_visualizer import VideoVisualizer
from detectron2.utils.visualizer import ColorMode, Visualizer
from helpers import DETECTORS, TINY, assert_same_weights, metric, read_json, train, weights
from omegaconf import OmegaConf

import pyradet
from pyradet.checkpoint.initial import initialise
from pyradet.config import load_config
from pyradet.data.images import read_image
from pyradet.errors import Stopped, UserError

CLASSES = ["circle", "square", "triangle"]


@pytest.fixture
def registered(shapes):
    names = {split: f"shapes_{split}_{uuid.uuid4().hex}" for split in ("train", "val")}
    for split, name in names.items():
        register_coco_instances(name, {}, str(shapes / f"annotations/instances_{split}.json"), str(shapes / split))
    return names


def narrow(name):
    return load_config(f"finetune/{name}_R18.py", [*TINY, *DETECTORS[name], "train.device=cpu"])


def test_the_stock_trainer_and_evaluation_run_a_prepared_config(name, registered, overfitted):
    cfg = pyradet.prepare(narrow(name), data=registered)
    assert (cfg.dataloader.train.dataset.names, cfg.dataloader.test.dataset.names) == tuple(registered.values())
    model = instantiate(cfg.model)
    initialise(model, str(overfitted(name) / "model_final.pth"), CLASSES)

    expected = read_json(overfitted(name) / "results.json")
    loader = instantiate(cfg.dataloader.test)
    assert inference_on_dataset(model, loader, instantiate(cfg.dataloader.evaluator)) == expected
    stock = inference_on_dataset(model, loader, COCOEvaluator(registered["val"]))
    assert {kind: row["AP"] for kind, row in stock.items()} == pytest.approx(
        {kind: row["AP"] for kind, row in expected.items() if kind != "voc"}, abs=0.01
    )

    torch.manual_seed(0)
    model = instantiate(cfg.model)
    cfg.optimizer.params.model = model
    trainer = SimpleTrainer(model, instantiate(cfg.dataloader.train), instantiate(cfg.optimizer))
    trainer.register_hooks([hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier))])
    trainer.train(0, 40)
    losses = [value for value, _ in trainer.storage.history("total_loss").values()]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])


def test_a_path_is_registered_in_the_catalogs(shapes):
    name = pyradet.prepare("finetune/mft_R18.py", data=shapes).dataloader.train.dataset.names
    records = DatasetCatalog.get(name)
    assert len(records) == 8 and MetadataCatalog.get(name).thing_classes == CLASSES
    image = read_image(records[0]["file_name"])
    assert (Visualizer(image, MetadataCatalog.get(name)).draw_dataset_dict(records[0]).get_image() != image).any()


def test_python_and_the_command_line_train_alike_and_change_no_config(shapes, registered, tmp_path):
    assert train("mft", shapes, tmp_path / "command", "train.device=cpu") == 0
    original = narrow("mft")
    cfg = pyradet.prepare(original, data=registered, overrides={"train.output_dir": tmp_path / "python"})
    before = copy.deepcopy(cfg)
    OmegaConf.set_readonly(cfg, True)
    run = pyradet.train(cfg)
    assert cfg == before and original == narrow("mft")
    assert_same_weights(run.final, tmp_path / "command/model_final.pth")
    assert run.results == read_json(tmp_path / "command/results.json")
    assert (run.folder, run.best) == (tmp_path / "python", tmp_path / "python/model_best.pth")


def test_detectron2s_evaluator_optimiser_and_augmentations_can_be_swapped_in(name, shapes, overfitted, tmp_path):
    overrides = {
        "dataloader.evaluator": L(COCOEvaluator)(dataset_name="${..test.dataset.names}"),
        "optimizer": stock_zoo.get_config("common/optim.py").SGD,
        "optimizer.lr": 1e-6,
        "dataloader.train.mapper.augmentations": [
            L(T.RandomCrop)(crop_type="relative", crop_size=[0.9, 0.9]),
            T.ResizeShortestEdge([64, 72], 96),
            T.RandomRotation([-5, 5]),
        ],
        "train.init_checkpoint": overfitted(name) / "model_final.pth",
        "train.output_dir": tmp_path,
    }
    run = pyradet.train(narrow(name), data=shapes, overrides=overrides)
    assert "voc" not in run.results and run.results["bbox"]["AP50"] > 5 and run.results["bbox"]["APl"] is None
    assert (tmp_path / "report.html").exists()
    with pytest.raises(UserError, match="was given a built .*ResizeShortestEdge"):
        load_config(tmp_path / "config.yaml")


def test_detectron2s_mapper_sees_a_programs_own_keys(registered, tmp_path):
    records = [record | {"camera": 7} for record in DatasetCatalog.get(registered["train"])]
    DatasetCatalog.remove(registered["train"])
    DatasetCatalog.register(registered["train"], lambda: records)
    mapper = L(DatasetMapper)(is_train=True, augmentations=[], image_format="RGB")
    cfg = pyradet.prepare(narrow("mft"), data=registered, overrides={"dataloader.train.mapper": mapper})
    assert [item["camera"] for item in next(iter(instantiate(cfg.dataloader.train)))] == [7] * 4


class Counting(HookBase):
    def __init__(self, stop_at=None):
        self.steps, self.stop_at = np.int64(0), stop_at

    def after_step(self):
        self.steps += 1
        self.trainer.storage.put_scalar("counted", self.steps, smoothing_hint=False)
        if self.trainer.iter + 1 == self.stop_at:
            self.trainer.stop_signal = signal.SIGTERM

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def test_hooks_run_and_their_state_is_saved(shapes, tmp_path):
    options = {"data": shapes, "overrides": {"train.output_dir": tmp_path, "train.log_period": 1}, "resume": True}
    with pytest.raises(Stopped):
        pyradet.train(narrow("mft"), hooks=[Counting(stop_at=2), hooks.IterationTimer()], **options)
    pyradet.train(narrow("mft"), hooks=[Counting(), hooks.IterationTimer()], **options)
    assert metric(tmp_path, "counted") == [1, 2, 3, 4]
    fusion = [metric(tmp_path, f"fusion/{branch}")[-1] for branch in ("f1", "f2", "f3", "mrf")]
    assert fusion == weights(tmp_path / "model_final.pth")["heatmap_head.weights"].tolist()


def test_a_hooks_state_cannot_bring_code_into_a_checkpoint(shapes, tmp_path):
    hook = Counting()
    hook.steps = object()
    with pytest.raises(UserError, match="Counting.state_dict.. holds a object"):
        pyradet.train(narrow("mft"), data=shapes, overrides={"train.output_dir": tmp_path}, hooks=[hook])


def test_registered_data_and_hooks_reach_other_workers(registered, tmp_path):
    class Local(HookBase):
        def after_step(self):
            self.trainer.storage.put_scalar("local", 5)

    overrides = {"train.output_dir": tmp_path, "dataloader.evaluator": L(COCOEvaluator)(dataset_name=registered["val"])}
    run = pyradet.train(narrow("mft"), data=registered, overrides=overrides, hooks=[Local()], workers=2)
    assert metric(run.folder, "local") == [5] and "AP-circle" in run.results["bbox"]


def test_a_library_call_leaves_the_process_as_it_was(shapes, tmp_path, monkeypatch):
    def state():
        loggers = map(logging.getLogger, (None, "pyradet", "detectron2"))
        return [
            [(list(logger.handlers), logger.level, logger.propagate) for logger in loggers],
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            [torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()],
            torch.backends.cudnn.benchmark,
        ]

    monkeypatch.delattr("pyradet.allocator.ctypes")
    before = state()
    pyradet.train(narrow("mft"), data=shapes, overrides={"train.output_dir": tmp_path})
    assert state() == before


def test_predicted_masks_work_with_detectron2s_tools(overfitted, shapes):
    image = read_image(shapes / "train/synthetic_train_0001.jpg")
    found = pyradet.load(overfitted("improved_fpn") / "model_final.pth")(image)
    joined = Instances.cat([found, found[:1]]).to("cpu")
    assert torch.equal(joined.pred_masks.tensor, torch.cat([found.pred_masks.tensor, found.pred_masks.tensor[:1]]))
    plain = Instances(found.image_size, **found.get_fields() | {"pred_masks": found.pred_masks.tensor})
    for kind in (VideoVisualizer, Visualizer):
        pictures = []
        for instances in (found, plain):
            np.random.seed(0)
            random.seed(0)
            metadata = MetadataCatalog.get("drawn")
            if kind is Visualizer:
                drawn = Visualizer(image, metadata).draw_instance_predictions(copy.deepcopy(instances))
            else:
                drawn = kind(metadata, ColorMode.IMAGE_BW).draw_instance_predictions(image, copy.deepcopy(instances))
            pictures.append(drawn.get_image())
        np.testing.assert_array_equal(*pictures)
