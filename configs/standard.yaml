# The quick standard run: BERT-tiny on IMDB reviews. configs/robust.yaml is its twin.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 5.0e-4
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
