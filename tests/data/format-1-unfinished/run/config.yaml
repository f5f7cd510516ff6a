# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: lightning_modules.StandardClassifier
  init_args:
    name: base
    learning_rate: 0.01
    weight_decay: 0.01
    warmup: 0.06
    tuned: true
    batch_tokens: null
data:
  source: reviews.csv
  subset: null
  text_column: null
  pair_column: null
  label_column: null
  classes: null
  max_length: null
  max_train: null
  max_val: null
  max_test: null
  val_share: 0.1
  test_share: 0.2
  batch_size: 8
  augment: null
  augment_level: names
  shuffle_labels: false
  embeddings: null
  split_seed: 0
run_dir: null
ckpt_path: null
wandb:
  project: null
  entity: null
  group: null
  mode: disabled
  upload_text: false
probes:
  accuracy:
    samples: null
    every_n_epochs: 1
    prefix: ''
  robustness:
    eps: 0.05
    other_eps:
    - 0.01
    - 0.02
    - 0.1
    - 0.2
    norm: linf
    eps_unit: relative
    steps: 10
    restarts: 0
    samples: 0
    every_n_epochs: 1
    prefix: ''
  subspace:
    norm: linf
    eps: 0.05
    eps_unit: relative
    steps: 10
    top_k: null
    samples: 0
    every_n_epochs: 1
    prefix: ''
  agreement:
    eps: 0.05
    steps: 10
    samples: 0
    every_n_epochs: 0
    prefix: ''
  projection:
    ks: null
    power: 0.96
    seed: 0
    samples: 0
    every_n_epochs: 1
    prefix: ''
  directions:
    words: 8
    samples: 0
    every_n_epochs: 1
    prefix: ''
  pair_energy:
    pairs: null
    control: sentiment
    samples: 0
    seed: 0
    every_n_epochs: 1
    prefix: ''
  synonyms:
    lexicon: null
    samples: 0
    every_n_epochs: 1
    prefix: ''
  swaps:
    swaps:
    - gender
    - religion
    levels:
    - pronouns
    - names
    - full
    positive: null
    samples: 0
    every_n_epochs: 1
    prefix: ''
  erasure:
    pairs: null
    rank: 1
    draws: 3
    eps: 0.05
    attacked: 100
    samples: 0
    every_n_epochs: 0
    prefix: ''
  weat:
    tests: null
    samples: 0
    seed: 0
    every_n_epochs: 1
    prefix: ''
attack:
  recipe:
    class_path: advlens.words.Recipe
    init_args:
      candidates:
        class_path: advlens.words.Characters
        init_args:
          edits:
          - swap
          - substitute
          - delete
          - insert
          seed: 0
          limit: 8
      ranking: unknown
      constraints:
        similarity: 0.7
        word_similarity: 0.65
        antonyms: false
        grammar: true
        strict: false
        window: 15
        encoder: sentence-transformers/all-MiniLM-L6-v2
        fluency_model: distilbert/distilgpt2
        entailment_model: facebook/bart-large-mnli
      max_words: 0.3
      max_queries: null
      target: null
      name: DeepWordBug
  samples: 4
  every_n_epochs: 0
  prefix: ''
