# The published study on BERT-large, with samples that fit about six hours on two CPU cores. It resumes if it is stopped:
#   python main.py study --config configs/study/large.yaml --data.source IMDB_DIRECTORY --run_dir runs/large
configs: [configs/study/large_standard.yaml, configs/study/large_robust.yaml]
seeds: [0]
options: --config configs/study/large_probes.yaml
