dataloader:
  train:
    mapper:
      augmentations:
      - long_side: 96
        scale:
        - 0.8
        - 1.25
        fraction: 0.8
        overhang: 0.03
        _target_: pyradet.data.augment.SquareCrop
      - _target_: detectron2.data.transforms.augmentation_impl.RandomFlip
      - strength: 0.2
        _target_: pyradet.data.augment.ColourJitter
      is_train: true
      image_format: RGB
      use_masks: false
      _target_: pyradet.data.mapper.Mapper
      min_visible: 0.25
    total_batch_size: 4
    num_workers: null
    _target_: pyradet.data.loader.build_train_loader
    balance: 0.5
  test:
    mapper:
      augmentations:
      - long_side: 96
        short_side: null
        _target_: pyradet.data.augment.Resize
      is_train: false
      image_format: RGB
      _target_: pyradet.data.mapper.Mapper
    num_workers: null
    _target_: pyradet.data.loader.build_test_loader
  evaluator:
    coco:
      max_detections: null
      _target_: pyradet.evaluation.coco.CocoAP
    voc:
      iou: 0.5
      eleven_point: false
      _target_: pyradet.evaluation.voc.VocMAP
    _target_: pyradet.evaluation.evaluator.Evaluator
dataset:
  path: shapes
  source: null
  exif: auto
  num_classes: 3
  has_masks: true
  max_detections: 100
  plan:
    least_steps: 1400
    budget_steps: 2200
    long_side: 320
    crop_fraction: 0.8
    steps: 1400
    eval_period: 500
image_size:
  long_side: 96
  short_side: null
lr_multiplier:
  warmup: 0.05
  _target_: pyradet.engine.schedule.Cosine
optimizer:
  params:
    trunk_factor: 1
    _target_: pyradet.engine.schedule.parameter_groups
  lr:
    lr: 0.003
    reference_batch: 8
    batch: 4
    power: 0.5
    _target_: pyradet.engine.schedule.scaled_lr
  weight_decay: 0.05
  fused: true
  _target_: torch.optim.adamw.AdamW
train:
  max_iter: 8
  max_epochs: null
  max_minutes: null
  patience: null
  output_dir: run
  init_checkpoint: null
  seed: 0
  device: auto
  eval_period: 4
  log_period: 1
  checkpointer:
    period: 4
  amp:
    enabled: true
  clip_norm: 10.0
  accumulate: 1
  ema_decay: null
  validation_loss: false
  flip_test: false
  cudnn_benchmark: true
  compile: false
  new_layers_alone: 0.0
model:
  backbone:
    bottom_up:
      depth: 18
      norm: BN
      freeze_at: 0
      _target_: pyradet.modeling.resnet.resnet
      width: 4
    channels:
    - 16
    - 16
    - 16
    ecf: true
    deformable: false
    _target_: mft.neck.DeconvNeck
  num_classes: 3
  msh_scales: 3
  mrfh: true
  learned_fusion: true
  mismatch: []
  hidden: 8
  boxes:
    weight: 5.0
    _target_: mft.boxes.LogBoxes
  nms_threshold: 0.6
  max_detections: 100
  pixel_mean:
  - 123.675
  - 116.28
  - 103.53
  pixel_std:
  - 58.395
  - 57.12
  - 57.375
  input_format: RGB
  _target_: mft.model.MFT
