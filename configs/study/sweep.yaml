# A W&B sweep over the radius of PGD training: wandb sweep configs/study/sweep.yaml
program: main.py
method: grid
metric: { name: val/robust_accuracy, goal: maximize }
parameters:
  model.eps: { values: [0.01, 0.02, 0.05, 0.1] }
  seed_everything: { values: [0, 1, 2] }
command: ["${env}", "${interpreter}", "${program}", fit, --config, configs/robust.yaml, "${args}"]
