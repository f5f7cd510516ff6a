# BERT-base on IMDB, word-adversarial training, with the probe at the published settings. It needs a GPU.
model:
  class_path: lightning_modules.WordAdversarialClassifier
  init_args:
    name: google-bert/bert-base-uncased
    learning_rate: 2.0e-5
    recipe: configs/attack/a2t.yaml
    share: 0.2
data:
  source: stanfordnlp/imdb
  max_length: 512
  batch_size: 16
trainer:
  max_epochs: 3
  accumulate_grad_batches: 2
  gradient_clip_val: 1.0
probes:
  subspace: { eps: 1.0, eps_unit: absolute, steps: 10, samples: 2000 }
  projection: { ks: [10, 25, 50, 100, 200, 300, 400, 600], samples: 1000 }
  robustness: { samples: 1000 }
attack:
  recipe: configs/attack/a2t.yaml
  samples: 500
