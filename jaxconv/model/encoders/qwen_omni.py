"""Qwen2.5-Omni: Qwen2.5-VL's eyes, Whisper's ears, and a voice."""

from jaxconv.model.encoders import codes_to_mel, qwen2_5_vl, qwen2_vl, vocoder, whisper
from jaxconv.model.encoders.parts import Context, Parts, Tokens, require

_THINKER = "thinker_config"
# The old form of the vocoder saved filters that follow from its code.
_SPARE = r"audio_tower\.(audio_bos_eos_token|positional_embedding)\.|token2wav\..*sample\..*filter$"


def read(context: Context) -> Parts:
    config = context.config(_THINKER)
    usual = {"token_index": 151646, "start_token_id": 151647, "end_token_id": 151648}
    sounds = Tokens(*(config.size(f"audio_{key}", id, least=0) for key, id in usual.items()))
    pictures = qwen2_vl.pictures(context, config, "image_token_index")
    encoders = [
        qwen2_5_vl.encoder(context, (_THINKER,), ("attn.q", "attn.k", "attn.v")),
        whisper.encoder(context, _THINKER, "audio_config"),
    ]
    if not ((media := context.model.family.media) and media.speaks):
        return Parts(encoders, pictures, sounds, rf"{_SPARE}|(talker|token2wav)\.")
    require(
        context.config("talker_config"),
        embedding_size=context.hidden,
        tts_text_end_token_id=151861,
        tts_text_pad_token_id=151859,
        tts_codec_pad_token_id=8292,
        tts_codec_start_token_id=8293,
        tts_codec_end_token_id=8294,
    )
    voice = [
        *codes_to_mel.encoders(context, "token2wav_config", "dit_config"),
        vocoder.encoder(context, "token2wav_config", "bigvgan_config"),
    ]
    talker = context.config().table("talker_config")
    return Parts([*encoders, *voice], pictures, sounds, _SPARE, talker)
