# Conv-4 at 28 px, within a quarter of an hour on two cores.
common:
  validate_on: plain
  augment: glyphs
  turn_classes: true
  image_size: 28
pretrain:
  tasks: 5000
  batch_size: 128
  log_every: 50
meta-train:
  tasks: 2800
  max_shot: 6
  n_query: 3
  log_every: 50
incremental:
  turn_classes: false
