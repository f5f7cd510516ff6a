# BERT-base on your copy of Twitter ADE, which cannot be redistributed: a table of `text` and `label`.
# Attacks leave handles, hashtags and links as they are.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: google-bert/bert-base-uncased
    learning_rate: 2.0e-5
data:
  source: twitter_ade.csv
  max_length: 96
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
probes: # these are about sentiment and social groups
  pair_energy: { samples: 0 }
  swaps: { samples: 0 }
  erasure: { samples: 0 }
  weat: { samples: 0 }
