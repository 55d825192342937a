"""Tiny random models with images or sound, under their makers' names, with their oracles."""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from tests.support import makers
from tests.support.models import SIZES, TOKENS, cached_logits, randomize
from tests.support.tokenizers import write_byte_level

FILLER, START, END, OVERVIEW, SOUND, SOUND_START, SOUND_END = range(512, 519)
TEXT = SIZES | {"vocab_size": 528}
VIT = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
MROPE = {"rope_parameters": ROPE | {"mrope_section": [4, 6, 6]}}
QWEN_IDS = {"vision_start_token_id": START, "vision_end_token_id": END}
WINDOWED = {"depth": 3, "hidden_size": 64, "intermediate_size": 96, "num_heads": 2}
WINDOWED |= {"out_hidden_size": 128, "fullatt_block_indexes": [1]}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@dataclass
class Media:
    folder: Path
    language: torch.nn.Module
    """It gives logits for ids."""
    features: Callable
    """From prepared pictures, [tiles, 3, height, width], to rows."""
    size: int

    def logits(self):
        self.language.base_model.rope_deltas = None  # or Qwen counts on from its last picture
        return cached_logits(self.language, TOKENS)


def build(model_class, model_type, **settings):
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = getattr(transformers, model_class)._from_config(config, attn_implementation="eager")
    randomize(model.eval(), torch.bfloat16)
    return model.requires_grad_(False)


def write_tokenizer(folder, *marks):
    write_byte_level(folder)
    document = json.loads((folder / "tokenizer.json").read_text())
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    for id, text in enumerate(marks, FILLER):
        document["added_tokens"].append({"id": id, "content": text, "special": True, **flags})
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def save(model, folder, *marks):
    copy.deepcopy(model).to(torch.bfloat16).save_pretrained(folder)
    write_tokenizer(folder, *marks)


def save_as(folder, config, tensors, *marks):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    stored = {name: t.to(torch.bfloat16).contiguous() for name, t in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    write_tokenizer(folder, *marks)


def renamed(model, *rules):
    """Its tensors after each substitution in turn. Those that come to one name are joined."""
    parts = {}
    for name, tensor in sorted(model.state_dict().items(), key=lambda i: "q_proj" not in i[0]):
        for pattern, new in rules:
            name = re.sub(pattern, new, name)
        parts.setdefault(name, []).append(tensor)
    return {name: torch.cat(own) if own[1:] else own[0] for name, own in parts.items()}


def image_features(model):
    def features(tiles):
        rows = model.model.get_image_features(tiles).pooler_output
        return rows if torch.is_tensor(rows) else torch.stack(list(rows))

    return features


def idefics(
    folder, model_type="idefics3", labels=("<global-img>", "<row_1_col_1>", "<row_1_col_2>")
):
    name = {"idefics3": "Idefics3", "smolvlm": "SmolVLM"}[model_type] + "ForConditionalGeneration"
    vision, text = VIT | {"image_size": 32, "patch_size": 4}, TEXT | {"model_type": "llama"}
    model = build(name, model_type, vision_config=vision, text_config=text, image_token_id=FILLER)
    save(model, folder, "<image>", "<fake_token_around_image>", "<unused>", *labels)
    return Media(folder, model, lambda tiles: image_features(model)(tiles[None]), 32)


def gemma3(folder):
    text = TEXT | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 24}
    text["layer_types"] = ["sliding_attention", "full_attention"]
    vision = VIT | {"image_size": 34, "patch_size": 4, "vision_use_head": False}
    ids = {"image_token_index": FILLER, "boi_token_index": START, "eoi_token_index": END}
    settings = {"vision_config": vision, "text_config": text, "mm_tokens_per_image": 16, **ids}
    model = build("Gemma3ForConditionalGeneration", "gemma3", **settings)
    save(model, folder, "<image_soft_token>", "<start_of_image>", "<end_of_image>")
    return Media(folder, model, image_features(model), 34)


def qwen_patches(picture):
    """The rows, their places, and the grid, as Qwen's processor makes them."""
    down, across = (side // 14 for side in picture.shape[2:])
    cells = picture.expand(2, -1, -1, -1).reshape(2, 3, down // 2, 2, 14, across // 2, 2, 14)
    places = torch.stack(torch.meshgrid(torch.arange(down), torch.arange(across), indexing="ij"))
    places = places.reshape(2, down // 2, 2, across // 2, 2).transpose(2, 3).reshape(2, -1)
    rows = cells.permute(2, 5, 3, 6, 1, 0, 4, 7).reshape(-1, 1176)
    return rows, places.int(), torch.tensor([[1, down, across]])


def qwen_features(model):
    def features(picture):
        rows, _, grid = qwen_patches(picture)
        return model.model.visual(rows, grid).pooler_output

    return features


def qwen2_vl(folder, model_type="qwen2_vl"):
    name, vision = "Qwen2_5_VL", WINDOWED
    if model_type == "qwen2_vl":
        name, vision = "Qwen2VL", {"depth": 2, "embed_dim": 64, "num_heads": 2, "hidden_size": 128}
    settings = {"vision_config": vision, "text_config": TEXT | MROPE, "image_token_id": FILLER}
    model = build(f"{name}ForConditionalGeneration", model_type, **settings, **QWEN_IDS)
    save(model, folder, "<|image_pad|>", "<|vision_start|>", "<|vision_end|>")
    return Media(folder, model, qwen_features(model), 56)


def internvl(folder, large=False):
    """The large encoder has RMS norms, on queries and keys too, and no bias for those."""
    size, norm = 32 + 16 * large, "rms_norm" if large else "layer_norm"
    vision, text = VIT | {"image_size": 32, "patch_size": 4}, TEXT | {"model_type": "qwen2"}
    own = vision | {"norm_type": norm, "use_qk_norm": large, "attention_bias": not large}
    own |= {"use_absolute_position_embeddings": True}
    settings = {"vision_config": own, "text_config": text, "tie_word_embeddings": False}
    model = build("InternVLForConditionalGeneration", "internvl", **settings)
    tensors = renamed(
        model,
        (r"^model\.language_model", "language_model.model"),
        (r"^lm_head", "language_model.lm_head"),
        (r"^model\.vision_tower", "vision_model"),
        (r"\.layer\.(\d)\.attention", r".layer.\1.attn"),
        (r"\.attn\.[qkv]_proj", ".attn.qkv"),
        (r"\.layer\.", ".layers."),
        *{"projection_layer": "proj", "lambda_": "ls", "cls_token": "class_embedding"}.items(),
        *{"layernorm_before": "norm1", "layernorm_after": "norm2"}.items(),
        (r"patch_embeddings\.projection", "patch_embedding"),
        ("position_embeddings", "position_embedding"),
        (r"^model\.multi_modal_projector", "mlp1"),
        *{r"1\.layer_norm": "1.0", "linear_1": "1", "linear_2": "3"}.items(),
    )
    vision |= {"norm_type": norm, "qk_normalization": large, "qkv_bias": not large}
    config = {"model_type": "internvl_chat", "vision_config": vision, "llm_config": text}
    config |= {"ps_version": "v2", "force_image_size": size}
    save_as(folder, config, tensors, "<IMG_CONTEXT>", "<img>", "</img>")
    return Media(folder, model, image_features(model), size)


DEEPSEEK_TOWER = (4, 2, 64, 2, 96)
SEGMENTER = {"layers": 3, "width": 32, "heads": 2, "window": 3, "whole": (1,), "necks": (8, 16, 64)}


def deepseek_vl(folder, hybrid=False):
    """Convert it with the two sets of sizes above, since the maker's are not in the config."""
    size, text = 96 if hybrid else 32, TEXT | {"model_type": "llama"}
    vision = VIT | {"image_size": size, "patch_size": 4, "hidden_act": "gelu"}
    settings = {"vision_config": vision | {"vision_use_head": False}, "text_config": text}
    settings["tie_word_embeddings"] = False
    low = {"model_name": "siglip_large_patch16_384", "image_size": size, "select_layer": -1}
    tower = {"cls": "CLIPVisionTower", "params": low}
    if hybrid:
        sharp = {
            "hidden_size": 32,
            "num_hidden_layers": 3,
            "num_attention_heads": 2,
            "mlp_dim": 128,
        }
        sharp |= {"image_size": 128, "window_size": 3, "global_attn_indexes": [1]}
        settings["high_res_vision_config"] = sharp | {"output_channels": 8}
        model = build("DeepseekVLHybridForConditionalGeneration", "deepseek_vl_hybrid", **settings)
        resample = model.model.high_res_vision_proj
        resample.conv2.weight.data = (
            resample.conv2.weight[:1].new_empty(64, 16, 3, 3).normal_(0, 0.1)
        )
        resample.conv2.weight.data = resample.conv2.weight.bfloat16().float()
        model.model.aligner.high_res_vision_proj = copy.deepcopy(model.model.aligner.vision_proj)
        model.model.aligner.high_res_vision_proj.weight.neg_()
        high = {"model_name": "sam_b_downsample", "image_size": 128}
        high |= {"pixel_mean": [0.4, 0.5, 0.6], "pixel_std": [0.2, 0.3, 0.4]}
        low |= {"pixel_mean": [0.5] * 3, "pixel_std": [0.5] * 3}
        tower = {"cls": "HybridVisionTower", "params": {"low_res_cfg": low, "high_res_cfg": high}}
    else:
        model = build("DeepseekVLForConditionalGeneration", "deepseek_vl", **settings)
    tensors = renamed(
        model,
        (r"^model\.language_model", "language_model.model"),
        (r"^lm_head", "language_model.lm_head"),
        (r"^model\.vision_model(\.vision_model)?", f"vision_model{'.vision_tower_low' * hybrid}.@"),
        (
            r"^model\.high_res_vision_(model\.vision_encoder|(?=[pna]))",
            "vision_model.vision_tower_high.@",
        ),
        (r"@(\.encoder)?\.layers", "@.blocks"),
        (r"(@.*)self_attn\.[qkv]_proj", r"\1attn.qkv"),
        (r"self_attn\.out_proj", "attn.proj"),
        (r"(blocks\.\d\.)layer_norm", r"\1norm"),
        (r"embeddings\.patch_embedding|patch_embed\.projection", "patch_embed.proj"),
        (r"embeddings\.position_embedding\.weight", "pos_embed"),
        *{"@neck": "@.neck_hd", "@alpha": "@.hd_alpha_downsamples"}.items(),
        *{"@proj.conv1": "@.downsamples.0", "@proj.conv2": "@.downsamples.1"}.items(),
        *{"conv1": "0", "layer_norm1": "1", "conv2": "2", "layer_norm2": "3"}.items(),
        *{"post_layernorm": "norm", "@": "vision_tower", r"^model\.aligner": "aligner"}.items(),
        *{"linear1": "layers.0", "linear2": "layers.2", "aligner.proj": "aligner.layers.1"}.items(),
        *{"high_res_vision_proj": "high_up_proj", "vision_proj": "low_up_proj"}.items(),
    )
    tensors = {
        n: t[None] if n.endswith("pos_embed") and t.ndim == 2 else t for n, t in tensors.items()
    }
    kind = "low_high_hybrid_split_mlp_gelu" if hybrid else "mlp_gelu"
    config = {"model_type": "multi_modality", "language_config": text, "vision_config": tower}
    config["aligner_config"] = {"params": {"depth": 2, "projector_type": kind}}
    save_as(folder, config, tensors, "<image_placeholder>")
    if not hybrid:
        return Media(folder, model, image_features(model), size)

    def features(tiles):
        small = torch.nn.functional.interpolate(tiles, size, mode="bilinear", antialias=True)
        mean, deviation = (torch.tensor(high[f"pixel_{k}"])[:, None, None] for k in ("mean", "std"))
        return model.model.get_image_features(
            small * 2 - 1, (tiles - mean) / deviation
        ).pooler_output

    return Media(folder, model, features, 128)


def with_tower(tower, language, prefix):
    randomize(tower.eval().requires_grad_(False), torch.bfloat16)
    return language.state_dict() | {prefix + name: t for name, t in tower.state_dict().items()}


def fastvlm(folder):
    """Convert it with `makers.STAGES`."""
    language, tower = build("Qwen2ForCausalLM", "qwen2", **TEXT), makers.FastVlmTower(128)
    tensors = with_tower(tower, language, "model.")
    config = TEXT | {"model_type": "llava_qwen2", "mm_vision_tower": "mobileclip_l_48"}
    save_as(folder, config | {"mm_projector_type": "mlp2x_gelu"}, tensors)
    return Media(folder, language, tower, 48)


def qwen_vl(folder):
    sizes = TEXT | {"num_key_value_heads": 4, "hidden_size": 256}
    language, tower = build("Qwen2ForCausalLM", "qwen2", **sizes), makers.QwenVlTower(256)
    tensors = renamed(
        language,
        (r"self_attn\.[qkv]_proj", "attn.c_attn"),
        *{"self_attn.o_proj": "attn.c_proj", "down_proj": "c_proj"}.items(),
        *{"gate_proj": "w2", "up_proj": "w1", "input_layernorm": "ln_1"}.items(),
        *{"post_attention_layernorm": "ln_2", "model.layers": "transformer.h"}.items(),
        *{"model.embed_tokens": "transformer.wte", "model.norm": "transformer.ln_f"}.items(),
    )
    tensors |= with_tower(tower, torch.nn.Module(), "transformer.visual.")
    config = sizes | {"model_type": "qwen", "intermediate_size": 512, "kv_channels": 64}
    config["visual"] = {"image_size": 40, "patch_size": 2, "width": 32, "layers": 2, "heads": 2}
    config["visual"] |= {"mlp_ratio": 2.5, "n_queries": 9, "output_dim": 256, "image_start_id": 512}
    save_as(folder, config, tensors, "<img>", "</img>", "<imgpad>")
    return Media(folder, language, tower, 40)


def mllama(folder):
    text = TEXT | {"vocab_size": 512, "num_hidden_layers": 4, "cross_attention_layers": [1, 2]}
    text["pad_token_id"] = 0
    vision = {"hidden_size": 16, "num_hidden_layers": 2, "num_global_layers": 1, "image_size": 28}
    vision |= {"attention_heads": 2, "intermediate_size": 16, "vision_output_dim": 32}
    vision["intermediate_layers_indices"] = [0]
    model = build(
        "MllamaForConditionalGeneration", "mllama", text_config=text, vision_config=vision
    )
    save(model, folder, "<|image|>")
    return Media(folder, model, None, 0)


def qwen_omni(folder, speaks=False):
    audio = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2}
    audio |= {"encoder_ffn_dim": 48, "output_dim": 128}
    thinker = {"vision_config": WINDOWED, "audio_config": audio, "text_config": TEXT | MROPE}
    thinker |= QWEN_IDS | {"image_token_index": FILLER, "audio_token_index": SOUND}
    thinker |= {"audio_start_token_id": SOUND_START, "audio_end_token_id": SOUND_END}
    settings = {"thinker_config": thinker, "enable_audio_output": speaks}
    if speaks:
        thinker["text_config"]["vocab_size"] = 151936  # the runtime has ids for speech in its code
        talker = TEXT | {"vocab_size": 8448, "hidden_size": 64, "embedding_size": 128}
        dit = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "head_dim": 8}
        dit |= {"emb_dim": 16, "block_size": 4, "look_ahead_layers": [1], "enc_dim": 12}
        dit |= {"look_backward_layers": [0], "enc_emb_dim": 20, "enc_channels": [12] * 4 + [36]}
        dit |= {"enc_attention_channels": 8, "enc_se_channels": 8, "enc_res2net_scale": 3}
        vocoder = {"upsample_initial_channel": 32, "upsample_rates": [5, 3, 16]}
        vocoder |= {"upsample_kernel_sizes": [11, 7, 32], "resblock_kernel_sizes": [3, 7]}
        vocoder["resblock_dilation_sizes"] = [[1, 3, 5]] * 2
        settings["talker_config"] = talker | {"head_dim": 32}
        settings["talker_config"]["rope_parameters"] = ROPE | {"mrope_section": [8, 8, 0]}
        settings["token2wav_config"] = {"dit_config": dit, "bigvgan_config": vocoder}
    model = build("Qwen2_5OmniForConditionalGeneration", "qwen2_5_omni", **settings)
    if speaks:
        for weight in model.token2wav.parameters():
            weight *= 0.125 if weight.ndim == 3 else 1  # or the sound is all clipped
        voice = {"cond": torch.randn(1, 20), "ref_mel": torch.randn(1, 30, 80), "bos_token": 151872}
        folder.mkdir(exist_ok=True)
        torch.save({"Ethan": voice}, folder / "spk_dict.pt")
    marks = ("<|IMAGE|>", "<|vision_bos|>", "<|vision_eos|>", "<unused>", "<|AUDIO|>", "<|bos|>")
    save(model, folder, *marks, "<|audio_eos|>")
    media = Media(folder, model.thinker, qwen_features(model.thinker), 56)
    return (media, model) if speaks else media


BUILDERS = {
    "idefics3": idefics,
    "smolvlm": lambda folder: idefics(folder, "smolvlm"),
    "gemma3": gemma3,
    "qwen2_vl": qwen2_vl,
    "qwen2_5_vl": lambda folder: qwen2_vl(folder, "qwen2_5_vl"),
    "internvl": internvl,
    "internvl large": lambda folder: internvl(folder, large=True),
    "deepseek_vl": deepseek_vl,
    "deepseek_vl hybrid": lambda folder: deepseek_vl(folder, hybrid=True),
    "fastvlm": fastvlm,
    "qwen_vl": qwen_vl,
    "qwen_omni": qwen_omni,
    "mllama": mllama,
}
