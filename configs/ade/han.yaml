# A Hierarchical Attention Network over BERT-tiny's word embeddings, on the ADE corpus.
# A fifth of its sentences are positive, so read test/f1.
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: han:google/bert_uncased_L-2_H-128_A-2
    learning_rate: 2.0e-3
data:
  source: SetFit/ade_corpus_v2_classification
  max_length: 128
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
probes: # these are about sentiment and social groups
  pair_energy: { samples: 0 }
  swaps: { samples: 0 }
  erasure: { samples: 0 }
  weat: { samples: 0 }
