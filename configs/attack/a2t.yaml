# A2T (Yoo and Qi 2021): one gradient ranks the words, which makes it cheap enough to train against.
# Departures: MiniLM replaces the DistilBERT similarity model; a dictionary replaces the tagger; antonyms are
# rejected; neighbours come from MiniLM. For counter-fitted ones, set `path` as in textfooler.yaml.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: A2T
      ranking: gradient
      max_word_fraction: 0.1
      candidates:
        class_path: advlens.words.Neighbours
        init_args:
          path: null
          limit: 20
