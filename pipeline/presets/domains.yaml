# The served head, across the data sets that --domains names. The package's default weights are made by this.
meta-train:
  objective: served
  domain_images: 6000
  tasks: 9600
  tasks_per_step: 2
  served_lr: 0.004
  head_lr: 0.01
  validate_every: 4800  # Steps, so at the end. Weights from before the learning rate has fallen are less well calibrated.
  val_tasks: 210
  log_every: 50
