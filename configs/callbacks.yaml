# The SVD, projection and WEAT probes as explicit callbacks, with their default options. Copy and edit it:
#   python main.py fit --config configs/standard.yaml --config configs/callbacks.yaml
# A probe that is listed here replaces the built-in one of its class. docs/lightning.md uses the same classes in
# your own Trainer.
trainer:
  callbacks:
    - class_path: callbacks.SubspaceProbe # the SVD of the attack's perturbations
      init_args:
        norm: linf
        eps: 0.05 # times the embedding matrix's standard deviation
        steps: 10
        samples: 256 # training texts
        every_n_epochs: 1 # 0 keeps a probe for the final test
    - class_path: callbacks.ProjectionProbe # accuracy with only, or without, the top directions
      init_args:
        samples: 400 # held-out texts
        every_n_epochs: 1
    - class_path: callbacks.WeatProbe # associations between word embeddings
      init_args:
        samples: 10000 # permutations
        every_n_epochs: 1
