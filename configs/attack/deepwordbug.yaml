# DeepWordBug (Gao et al. 2018) with its replace-one scoring.
# Departures: the best of eight misspellings is chosen, not a random one; first and last letters are preserved; a
# misspelling may not be another word; the limits are the fraction of words and sentence similarity, not an edit
# distance of 30.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: DeepWordBug
      ranking: unknown
      max_word_fraction: 0.3
      candidates:
        class_path: advlens.words.Characters
        init_args:
          edits: [swap, substitute, delete, insert]
      constraints:
        similarity: 0.7 # the encoder gives a misspelt word a low similarity
