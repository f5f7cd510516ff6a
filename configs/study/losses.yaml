# Standard training and every adversarial loss, under the robustness probe and under TextFooler.
configs:
  - configs/standard.yaml
  - configs/losses/pgd.yaml
  - configs/losses/freelb.yaml
  - configs/losses/freelb_plus_plus.yaml
  - configs/losses/trades.yaml
seeds: [0, 1, 2]
options: --config configs/attack/textfooler.yaml --attack.every_n_epochs 0
