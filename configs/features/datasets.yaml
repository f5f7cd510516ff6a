# D_R, D_NR, D_rand and D_det with their controls, from the runs of configs/standard.yaml and configs/robust.yaml.
experiment: datasets
standard: runs/standard
robust: runs/robust
data:
  source: demo
  max_length: 128
  max_train: 3000
  max_test: 2000
datasets:
  attack: { norm: linf, eps: 0.2, steps: 6 }
  other_eps: [0.05, 1.0]
