# Add this after a recipe: it allows any candidate of the right part of speech, whatever its effect on the meaning.
attack:
  recipe:
    init_args:
      max_word_fraction: 1.0
      constraints: { similarity: null, word_similarity: null, antonyms: true, encoder: null }
