# Small grey images of things with no upright, in classes of very uneven size.
common:
  backbone: hf:facebook/dinov2-small
  framing: whole
  augment: rotations
  val_images: 35
pretrain:
  image_size: 98
  train_blocks: 4
  lr: 0.00004
  tasks: 350
