# Add this after a recipe: beam search, which succeeds more often than the greedy search, for many more queries.
#   python main.py attack --config configs/attack/textfooler.yaml --config configs/attack/beam.yaml --model.name RUN
attack:
  recipe:
    init_args:
      search:
        class_path: advlens.words.BeamSearch
        init_args:
          width: 4
