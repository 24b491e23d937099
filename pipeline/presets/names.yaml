# How far the served head trusts names, across the data sets that --domains names. Their labels are the names.
meta-train:
  objective: names
  backbones: [best]
  tasks: 6000
  tasks_per_step: 4
  served_lr: 0.01
  validate_every: 1500  # Steps, so at the end.
  val_tasks: 100
  log_every: 50
