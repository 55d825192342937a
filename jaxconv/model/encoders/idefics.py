"""Idefics 3 and SmolVLM."""

from jaxconv.model.encoders.grids import HALF, grid_side, neighbours, whole_picture
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.encoders.parts import Context, Encoder, Input, Parts, Pictures, Tokens
from jaxconv.model.encoders.siglip import Siglip

_OVERVIEW = "<global-img>"
_MOST_TILES = 4  # a side


def read(context: Context) -> Parts:
    config, hidden = context.config(), context.hidden
    tower = Siglip.read(
        context, "vision_model", hidden_size=1152, num_attention_heads=16, patch_size=32
    )
    step, size, width = config.size("scale_factor", 2), tower.size, tower.body.width
    tokens = (grid_side(size, tower.patch, step) // step) ** 2

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        merged = neighbours(tower(ops, tiles), tower.side, step, width)
        projection = "connector.modality_projection.proj"
        return ops.linear(merged, projection, hidden, width * step**2, bias=False)

    def each_tile(ops: EncoderOps, tiles: Array) -> list[Array]:
        return [encode(ops, tiles).reshape(-1, tokens, 1, hidden)]

    def with_label(ops: EncoderOps, tiles: Array) -> Array:
        return ops.concat([ops.constant(label), encode(ops, tiles)], 0)

    around, overview = context.token("<fake_token_around_image>"), context.find(_OVERVIEW)
    if overview is None:
        # The runtime's tiling needs its labels as single tokens. Here they are plain text.
        label, encoder = context.embed(_OVERVIEW), whole_picture(size, hidden, with_label)
    else:
        encoder = Encoder("visual", [Input("pixel_values", (-1, 3, size, size))], each_tile, 1)
    marks = Tokens(config.size("image_token_id", 128257, least=0), around, around)
    colours = context.colours(HALF, HALF)
    pictures = Pictures(size, *colours, marks, overview=overview, largest=_MOST_TILES * size)
    return Parts([encoder], pictures)
