# BBAEG (Mondal 2021), for biomedical text. It needs: pip install '.[biomed]'
# Departures: a dictionary tags the entities unless `tagger` names scispaCy's model; entities get no spelling noise;
# DistilBERT is the masked model, with a hint of the word; MiniLM measures similarity; α and the counts are ours.
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      name: BBAEG
      ranking: deletion
      max_word_fraction: 0.3
      candidates:
        class_path: advlens.biomed.Biomedical
        init_args:
          masked_model: distilbert/distilbert-base-uncased
          limit: 10
      constraints:
        similarity: 0.8 # α
