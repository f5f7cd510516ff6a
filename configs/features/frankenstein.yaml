# Reviews whose words say one class and whose non-robust features say the other.
experiment: frankenstein
standard: runs/standard
robust: runs/robust
data:
  source: demo
  max_test: 400
frankenstein:
  attack: { norm: linf, eps: 0.05, steps: 10 }
