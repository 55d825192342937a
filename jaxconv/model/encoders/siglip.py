"""SigLIP's vision transformer, as transformers names it."""

from dataclasses import dataclass

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.llama import activation
from jaxconv.model.encoders.grids import embed_patches, grid_side
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.encoders.parts import Context, require
from jaxconv.model.encoders.transformer import Names, Transformer

ATTENTION = tuple(f"self_attn.{letter}_proj" for letter in "qkv")
_NAMES = Names("layer_norm1", ATTENTION, "self_attn.out_proj", "layer_norm2")


@dataclass(frozen=True)
class Siglip:
    scope: str
    size: int
    patch: int
    side: int
    body: Transformer

    @classmethod
    def read(cls, context: Context, scope: str, **defaults: int) -> "Siglip":
        config = context.config("vision_config", hidden_act="gelu_pytorch_tanh", **defaults)
        require(config, num_channels=3)
        size, patch = config.size("image_size", 224), config.size("patch_size")
        side = grid_side(size, patch)
        body = Transformer(
            f"{scope}.encoder.layers",
            config.size("num_hidden_layers", 12),
            config.size("hidden_size"),
            config.size("num_attention_heads"),
            Mlp(config.size("intermediate_size", 3072), activation(config), gated=False),
            Norm(config.number("layer_norm_eps", 1e-6), centred=True),
            side**2,
            _NAMES,
        )
        return cls(scope, size, patch, side, body)

    def __call__(self, ops: EncoderOps, tiles: Array) -> Array:
        scope, width = f"{self.scope}.embeddings", self.body.width
        x = embed_patches(ops, tiles, f"{scope}.patch_embedding", width, self.side, self.patch)
        x = x + ops.table(f"{scope}.position_embedding.weight", self.side**2, width)
        x = self.body.run(ops, x.reshape(-1, width))
        return ops.norm(x, f"{self.scope}.post_layernorm", width, self.body.norm)
