# Add this after imdb.yaml, with `test`: the probes alone on the SST-2 DistilBERT, with budgets that suit a CPU.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
data: { max_length: 128, max_test: 500 }
probes:
  robustness: { samples: 50 }
  subspace: { samples: 48 }
  agreement: { samples: 48 }
  projection: { samples: 200, ks: [38, 150, 300] } # the published 50, 200 and 400 of 1,024 directions, as shares
  swaps: { samples: 500 }
attack: { samples: 0 }
trainer:
  callbacks:
    - class_path: callbacks.SubspaceProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 48, eps: 1.0, eps_unit: absolute }
    - class_path: callbacks.ProjectionProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 200, ks: [38, 150, 300] }
    - class_path: callbacks.PairEnergyProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
    - class_path: callbacks.SynonymProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
