# The quick robust run: configs/standard.yaml with PGD training.
model:
  class_path: lightning_modules.PGDClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 5.0e-4
    eps: 0.05 # times the embedding matrix's standard deviation
    steps: 1
    clean_weight: 0.5
    clean_start: 0.3
    ramp: 0.2
data:
  source: demo
  max_length: 256
  max_train: 14000
  max_val: 100
  max_test: 2000
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
probes:
  erasure: { samples: 300, attacked: 50 }
