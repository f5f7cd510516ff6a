# The first run of `make demo`: one epoch of BERT-tiny on IMDB reviews, with small probe budgets.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 4.0e-4
data:
  source: demo
  max_length: 256
  max_train: 14000
  max_val: 50
  max_test: 2000
  batch_size: 16
trainer:
  max_epochs: 1
  gradient_clip_val: 1.0
probes:
  robustness: { samples: 300 }
  subspace: { samples: 128 }
  agreement: { samples: 128 }
  projection: { samples: 200 }
  swaps: { samples: 400 }
  erasure: { samples: 200, attacked: 20 }
