# The second run of `make demo`: configs/demo/standard.yaml with PGD training.
model:
  class_path: lightning_modules.PGDClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 5.0e-4
    eps: 0.035 # times the embedding matrix's standard deviation
    steps: 1
    clean_weight: 0.0
    clean_start: 0.45
    ramp: 0.1
data:
  source: demo
  max_length: 256
  max_train: 7000
  max_val: 40
  max_test: 2000
  batch_size: 16
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
probes:
  robustness: { samples: 200 }
  attribution: { samples: 64 }
  layers: { samples: 64 }
  subspace: { samples: 64 }
  agreement: { samples: 64 }
  projection: { samples: 120, every_n_epochs: 2 }
  swaps: { samples: 300, every_n_epochs: 2 }
  erasure: { samples: 150, attacked: 10 }
