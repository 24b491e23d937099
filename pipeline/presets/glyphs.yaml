# The default data: a first run of a few minutes on a laptop.
common:
  augment: glyphs
  image_size: 28
pretrain:
  tasks: 3000
  log_every: 50
meta-train:
  tasks: 400
  max_shot: 6
  n_query: 3
