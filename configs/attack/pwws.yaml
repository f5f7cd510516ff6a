# PWWS (Ren et al. 2019). It needs WordNet: python -m nltk.downloader wordnet
# Departures: named entities are not swapped; only a word's most frequent senses count; synonyms are inflected; the
# default constraints apply, where the paper has none.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: PWWS
      ranking: pwws
      max_word_fraction: 0.3
      candidates:
        class_path: advlens.words.WordNet
        init_args:
          path: null
