# The robust model of large.yaml. One attack step and no clean loss keep a batch at 5/3 of the standard cost.
model:
  class_path: lightning_modules.PGDClassifier
  init_args:
    name: google-bert/bert-large-uncased
    learning_rate: 2.0e-5
    warmup: 0.1
    eps: 0.02
    steps: 1
    clean_weight: 0.0
    clean_start: 0.35
    ramp: 0.15
