# Every probe on a trained model, with no training:
#   python main.py test --config configs/probe.yaml --model.name MODEL --data.source DATA
# All of a single file is scored, with cross-fitted subspaces. A source with splits is fitted on its training split and
# scored on its test split.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
data:
  source: demo
  max_test: 1000
