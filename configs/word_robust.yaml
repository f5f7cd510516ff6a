# The quick word-adversarial run: configs/standard.yaml, trained against A2T in its second epoch.
model:
  class_path: lightning_modules.WordAdversarialClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 5.0e-4
    recipe: configs/attack/a2t.yaml
    share: 0.2
data:
  source: demo
  max_length: 256
  max_train: 14000
  max_val: 100
  max_test: 2000
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
attack:
  recipe: configs/attack/a2t.yaml
  samples: 200
  every_n_epochs: 0
probes:
  erasure: { samples: 300, attacked: 50 }
