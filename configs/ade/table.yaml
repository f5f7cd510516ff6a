# python main.py table --config configs/ade/table.yaml --data.source ADE_DIRECTORY --victims RUN RUN ...
recipes: [configs/attack/bbaeg.yaml, configs/attack/textfooler.yaml, configs/attack/bae.yaml]
data:
  source: SetFit/ade_corpus_v2_classification
  max_test: 300
