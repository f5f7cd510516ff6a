# Add this after a recipe: the edits with the largest first-order gains are scored first, several in one query.
#   python main.py attack --config configs/attack/a2t.yaml --config configs/attack/gradient_guided.yaml --model.name RUN
attack:
  recipe:
    init_args:
      search:
        class_path: advlens.words.GradientGuidedSearch
