# The data and probes of large.yaml. Add it after a training config, or use it with `test`.
data:
  source: stanfordnlp/imdb
  max_length: 128
  max_train: 1504
  max_val: 16
  max_test: 500
  batch_size: 8
probes: # in the final test only
  robustness: { every_n_epochs: 0, samples: 50, eps: 0.02, other_eps: [0.05] }
  attribution: { samples: 0 }
  layers: { samples: 32 }
  subspace: { every_n_epochs: 0, samples: 64 }
  agreement: { samples: 0 }
  projection: { every_n_epochs: 0, samples: 200, ks: [50, 200] } # the published counts
  directions: { every_n_epochs: 0 }
  pair_energy: { every_n_epochs: 0 }
  synonyms: { every_n_epochs: 0 }
  templates: { samples: 0 }
  swaps: { every_n_epochs: 0, samples: 500, swaps: [gender], levels: [names] }
  erasure: { samples: 0 }
  weat: { every_n_epochs: 0 }
  seat: { samples: 0 }
trainer:
  max_epochs: 1
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  callbacks: # the subspace again, at the published absolute ε = 1
    - class_path: callbacks.SubspaceProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 64, eps: 1.0, eps_unit: absolute }
    - class_path: callbacks.ProjectionProbe
      init_args: { prefix: eps1_, every_n_epochs: 0, samples: 200, ks: [50, 200] }
    - class_path: callbacks.PairEnergyProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
    - class_path: callbacks.SynonymProbe
      init_args: { prefix: eps1_, every_n_epochs: 0 }
checkpoint_minutes: 15 # a checkpoint has 4 GB
