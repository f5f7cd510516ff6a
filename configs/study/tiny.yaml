# BERT-tiny on all of IMDB, trained in three ways under three seeds.
configs: [configs/standard.yaml, configs/robust.yaml, configs/word_robust.yaml]
seeds: [0, 1, 2]
options: --config configs/study/imdb.yaml
