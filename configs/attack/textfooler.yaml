# TextFooler (Jin et al. 2020).
# Departures: MiniLM replaces the Universal Sentence Encoder, at a stricter threshold; a dictionary replaces the
# part-of-speech tagger; antonyms are rejected; at most 30% of words change; neighbours come from MiniLM.
# For counter-fitted ones, set `path` to data/counterfitted_neighbors.json of github.com/robinjia/certified-word-sub.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: TextFooler
      ranking: deletion
      max_word_fraction: 0.3
      candidates:
        class_path: advlens.words.Neighbours
        init_args:
          path: null
          limit: 50
