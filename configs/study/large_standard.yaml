# The standard model of large.yaml.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: google-bert/bert-large-uncased
    learning_rate: 2.0e-5
    warmup: 0.1
