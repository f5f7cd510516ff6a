# Clean against robust accuracy over the radius of PGD training, beside standard training.
baseline: configs/standard.yaml
configs: [configs/robust.yaml]
grid:
  model.eps: [0.01, 0.02, 0.05, 0.1]
seeds: [0, 1, 2]
