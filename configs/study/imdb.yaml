# The data and probes of the study in docs/findings.md. Add it after a training config, or use it with `test`.
data:
  source: stanfordnlp/imdb
  max_length: 256
  max_train: null
  val_share: 0.01
  max_val: null
  max_test: 5000
probes: # in the final test only
  robustness: { every_n_epochs: 0, other_eps: [] }
  subspace: { every_n_epochs: 0 }
  # The published 50 and 200 of 1,024 directions, as fractions of BERT-tiny's 128.
  projection: { every_n_epochs: 0, samples: 500, ks: [2, 6, 25, 50] }
  directions: { every_n_epochs: 0 }
  pair_energy: { every_n_epochs: 0 }
  synonyms: { every_n_epochs: 0 }
  swaps: { every_n_epochs: 0, samples: 2500, swaps: [gender], levels: [names] }
  erasure: { samples: 0 }
  weat: { every_n_epochs: 0 }
attack:
  recipe: configs/attack/a2t.yaml
  samples: 100
  every_n_epochs: 0
trainer:
  max_epochs: 1
  callbacks: # the subspace again, at the published absolute ε = 1
    - class_path: callbacks.SubspaceProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, eps: 1.0, eps_unit: absolute }
    - class_path: callbacks.ProjectionProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 500, ks: [2, 6, 25, 50] }
    - class_path: callbacks.PairEnergyProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
    - class_path: callbacks.SynonymProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
