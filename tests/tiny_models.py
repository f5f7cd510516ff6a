"""Tiny random models of any transformers family, and a tokenizer for them that needs no download."""

import tokenizers
import torch
import transformers

WORDS = ["a", "and", "awful", "but", "dull", "film", "fine", "good", "it", "long", "moving", "odd", "plot", "tale"]
WORDS += ["the", "then", "was", ",", ".", "!"]
SPECIAL_TOKENS = {"cls_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
SPECIAL_TOKENS["mask_token"] = "<mask>"
TOKEN_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2, "decoder_start_token_id": 0}
VOCAB_SIZE = 64
POSITION_COUNT = 48

# Each setting applies to the configs that have it.
_SETTINGS = TOKEN_IDS | {"vocab_size": VOCAB_SIZE, "pad_index": 1, "eos_index": 2}
for value, names in {
    32: "hidden_size d_model n_embd emb_dim dim embedding_size pooler_hidden_size input_embedding_size",
    24: "intermediate_size d_ff d_inner dff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim moe_intermediate_size "
    "shared_expert_intermediate_size",
    2: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers num_experts_per_tok "
    "num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads",
    4: "num_experts num_local_experts n_routed_experts",
    16: "head_dim d_kv d_head kv_lora_rank q_lora_rank v_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim sliding_window local_attention",
    1: "n_group topk_group first_k_dense_replace",
    POSITION_COUNT: "max_position_embeddings max_seq_len",
    0.2: "initializer_range init_std",
}.items():
    _SETTINGS |= dict.fromkeys(names.split(), value)

_HYBRID_LAYERS = {"layer_types": ["linear_attention", "full_attention"]}
_LINEAR_ATTENTION = _HYBRID_LAYERS | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
_LINEAR_ATTENTION |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
_MAMBA = {"layers_block_type": ["hybrid", "hybrid"], "use_mamba_kernels": False}
_SPARSE_ATTENTION = {"block_size": 2, "num_random_blocks": 1}
_FAMILY_SETTINGS = {
    "axk1": {"head_dim": 8},
    "big_bird": _SPARSE_ATTENTION,
    "bigbird_pegasus": _SPARSE_ATTENTION,
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_theta": 1e4, "mrope_section": [4, 2, 2]}}},
    "deepseek_v3": {"head_dim": 8},
    "funnel": {"block_sizes": [1, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "jamba": {"attn_layer_offset": 1, "use_mamba_kernels": False},
    "layoutlmv3": {"coordinate_size": 4, "shape_size": 8},
    "lilt": {"hidden_size": 48},
    "longformer": {"attention_window": 8},
    "luke": {"entity_vocab_size": 8, "entity_emb_size": 8},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16},
    "perceiver": {"d_latents": 16, "num_latents": 4, "num_self_attends_per_block": 1},
    "qwen3_5_text": _LINEAR_ATTENTION,
    "qwen3_next": _LINEAR_ATTENTION,
    "qwen4_text": _LINEAR_ATTENTION,
    "reformer": {"axial_pos_embds": False},
    "roc_bert": {"shape_vocab_size": 8, "pronunciation_vocab_size": 8},
    "t5": {"decoder_start_token_id": 1},
    "xmod": {"default_language": "en_XX"},
    "zamba": _MAMBA,
    "zamba2": _MAMBA | {"chunk_size": 8},
}


def create_tiny_tokenizer(**options):
    """A word-level tokenizer with RoBERTa's special tokens and BERT's type ids."""
    vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS.values(), *WORDS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    defaults = SPECIAL_TOKENS | {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **defaults | options)


def create_tiny_config(default_config, **options):
    """Shrink `default_config` and its nested configs."""
    default_values = default_config.to_dict()
    settings = {}
    for name, value in _SETTINGS.items():
        stored_name = default_config.attribute_map.get(name, name)
        if stored_name in default_values:
            settings[stored_name] = value
    for name, nested_config in vars(default_config).items():
        if isinstance(nested_config, transformers.PretrainedConfig):
            settings[name] = create_tiny_config(nested_config).to_dict()
    settings |= _FAMILY_SETTINGS.get(default_config.model_type, {})
    return type(default_config)(**settings | options)


def create_tiny_model(family, auto_class="AutoModelForSequenceClassification", **options):
    """A model with three classes and seeded random weights, in evaluation mode."""
    config = create_tiny_config(transformers.AutoConfig.for_model(family), **{"num_labels": 3} | options)
    torch.manual_seed(0)
    hf = getattr(transformers, auto_class).from_config(config).eval()
    with torch.no_grad():
        for module in hf.modules():
            if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
                module.weight[module.padding_idx].normal_()  # as in trained models, so that leaked padding shows
    return hf


def save_tiny_model(directory, hf, **tokenizer_options):
    hf.save_pretrained(directory)
    create_tiny_tokenizer(**tokenizer_options).save_pretrained(directory)
    return directory
