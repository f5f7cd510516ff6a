# FreeLB++ (Li et al. 2021): ten steps without projection, which move a token by up to 1.5 times eps.
# The model and the data are those of configs/standard.yaml.
model:
  class_path: lightning_modules.PGDClassifier
  init_args:
    name: google/bert_uncased_L-2_H-128_A-2
    learning_rate: 5.0e-4
    attack:
      class_path: advlens.PGD
      init_args: { eps: 0.05, steps: 10, step_size: 0.15 }
    loss:
      class_path: advlens.losses.FreeLBPlusPlusLoss
      init_args: { clean_weight: 0.5 }
data: { source: demo, max_length: 256, max_train: 14000, max_val: 100, max_test: 2000 }
trainer: { max_epochs: 2, gradient_clip_val: 1.0 }
probes:
  erasure: { samples: 300, attacked: 50 }
