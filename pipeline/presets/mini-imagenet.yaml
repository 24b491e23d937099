# Conv-4 on a CPU budget: pre-train, then meta-train with --init.
common:
  validate_on: plain
  image_size: 84
  train_size: 64
  hold_out: 100
  fit_images: 3840
pretrain:
  optimizer: muon
  tasks: 10000
  lr: 0.004
  log_every: 100
  validate_every: 10000
meta-train:
  tasks: 450
  lr: 0.0005
  validate_every: 150
  n_way: 20
  n_novel: 5
  n_query: 6
incremental:
  frozen: true
  frozen_images: 200
  tasks: 3000
  validate_every: 300
  n_way: 40
