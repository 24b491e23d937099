# MiniImageNet as in appendix A.3. Values marked "ours" are ones that the appendix does not give.
common:
  validate_on: plain
  image_size: 84
  backbone: resnet12 # ours
  hold_out: 100 # ours; A.3 partitions the training classes' images, but not how
  normalize: false
  whiten: false
  fit_images: 6400 # ours
pretrain:
  tasks: 25000 # ours: 100 epochs
  batch_size: 128 # ours
  log_every: 50
meta-train:
  tasks: 60000 # 60 epochs of 1,000
  n_way: 40
  n_novel: 10
  min_shot: 1
  max_shot: 10
  n_query: 10
  validation_head: false
  alpha: 0.5
  temperature: 1
  count_exponent: 1
  adaptation_weight: 0.1 # ours
  validate_every: 1000
  log_every: 50
