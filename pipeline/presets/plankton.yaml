# Small grey images of things with no upright, in classes of very uneven size.
common:
  backbone: hf:timm/resnet18.a1_in1k
  image_size: 96
  framing: whole
  average_turns: true
  augment: rotations
  train_blocks: 6
  batch_size: 48
  val_images: 35
  fit_images: 1000
  log_every: 25
pretrain:
  tasks: 950
  validate_every: 950
meta-train:
  pretrain_tasks: 950
  frozen: true
  frozen_images: 30
  objective: served
  tasks: 600
  tasks_per_step: 2
  validate_every: 60
