"""Each rate follows the batch size, unless `optimizer.lr` is set to a number."""

import torch
from detectron2.config import LazyCall as L

from pyradet.engine import schedule
from pyradet.engine.muon import Muon
from pyradet.engine.schedule import parameter_groups, scaled_lr

_BATCH = "${dataloader.train.total_batch_size}"

adam = L(torch.optim.Adam)(
    params=L(parameter_groups)(base_lr="${..lr}", trunk_factor=1.0),
    lr=L(scaled_lr)(lr=2.5e-4, reference_batch=50, batch=_BATCH, power=0.5),
    fused=True,
)
adamw = L(torch.optim.AdamW)(
    params=L(parameter_groups)(base_lr="${..lr}", trunk_factor=1.0),
    lr=L(scaled_lr)(lr=1e-3, reference_batch=8, batch=_BATCH, power=0.5),
    weight_decay=0.05,
    fused=True,
)
muon = L(Muon)(
    params=L(parameter_groups)(base_lr="${..lr}", trunk_factor=1.0),
    lr=L(scaled_lr)(lr=4e-3, reference_batch=8, batch=_BATCH, power=0.5),
    weight_decay=0.05,
    bfloat16="${train.amp.enabled}",
)
sgd = L(schedule.sgd)(
    params=L(parameter_groups)(base_lr="${..lr}", trunk_factor=1.0),
    lr=L(scaled_lr)(lr=0.01, reference_batch=16, batch=_BATCH, power=1.0),
    momentum=0.9,
    weight_decay=1e-4,
    fused=True,
)
