# BAE-R (Garg and Ramakrishnan 2020): a masked language model replaces words.
# Departures: no insertions; DistilBERT instead of BERT, with a hint of the word (`hint: 0` is the paper's); MiniLM
# instead of the Universal Sentence Encoder; a substitute must be similar to the word and not its antonym.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: BAE
      ranking: deletion
      max_word_fraction: 0.3
      candidates:
        class_path: advlens.words.MaskedLM
        init_args:
          model: distilbert/distilbert-base-uncased
          limit: 20
