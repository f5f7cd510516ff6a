# Add this after imdb.yaml: MiniLM on a subset, with budgets that suit a CPU.
model:
  init_args:
    name: sentence-transformers/all-MiniLM-L6-v2
    learning_rate: 1.0e-4
data: { max_length: 128, max_train: 4000, max_test: 1000 }
probes:
  robustness: { samples: 100 }
  subspace: { samples: 96 }
  agreement: { samples: 96 }
  projection: { samples: 300, ks: [19, 75, 150] } # the published 50, 200 and 400 of 1,024 directions, as shares
  swaps: { samples: 1000 }
attack: { samples: 0 }
trainer:
  callbacks:
    - class_path: callbacks.SubspaceProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 96, eps: 1.0, eps_unit: absolute }
    - class_path: callbacks.ProjectionProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 300, ks: [19, 75, 150] }
    - class_path: callbacks.PairEnergyProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
    - class_path: callbacks.SynonymProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
