# Add this after a recipe: every edit must also stay fluent under DistilGPT-2 and follow from the original under BART.
#   python main.py attack --config configs/attack/bae.yaml --config configs/attack/strict.yaml --model.name RUN
attack:
  recipe:
    init_args:
      constraints:
        strict: true
