"""Two encoders that transformers lacks, small and in plain PyTorch, under their makers' names."""

import torch
from torch import nn
from torch.nn import functional

STAGES = ((8, 1, False), (16, 2, False), (32, 2, True))


class Holder(nn.Module):
    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def table(*shape):
    return nn.Parameter(torch.empty(shape))


def self_attention(fused):
    """`fused` is [batch, tokens, 3, heads, channels]."""
    mixed = functional.scaled_dot_product_attention(*fused.permute(2, 0, 3, 1, 4))
    return mixed.transpose(1, 2).flatten(2)


def stretched(rows, side):
    grid = rows.T.unflatten(1, (int(len(rows) ** 0.5), -1))[None]
    return functional.interpolate(grid, side, mode="bicubic")[0].flatten(1).T


class QwenVlTower(nn.Module):
    def __init__(self, hidden, width=32):
        super().__init__()

        def norm(size):
            return nn.LayerNorm(size, 1e-6)

        def block():
            attn = Holder(in_proj=nn.Linear(width, 3 * width), out_proj=nn.Linear(width, width))
            mlp = Holder(c_fc=nn.Linear(width, 80), c_proj=nn.Linear(80, width))
            return Holder(ln_1=norm(width), ln_2=norm(width), attn=attn, mlp=mlp)

        self.conv1, self.ln_pre = nn.Conv2d(3, width, 2, 2, bias=False), norm(width)
        self.positional_embedding = table(256, width)
        self.transformer = Holder(resblocks=nn.ModuleList([block(), block()]))
        self.attn_pool = Holder(
            query=table(9, hidden),
            pos_embed=table(9, hidden),
            kv_proj=nn.Linear(width, hidden, bias=False),
            attn=nn.MultiheadAttention(hidden, hidden // 128, batch_first=True),
            ln_q=norm(hidden),
            ln_kv=norm(hidden),
        )
        self.ln_post, self.proj = norm(hidden), table(hidden, hidden)

    def forward(self, tiles):
        grid, pool = self.conv1(tiles), self.attn_pool
        side = grid.shape[-1]
        x = self.ln_pre(grid.flatten(2).mT + stretched(self.positional_embedding, side))
        for block in self.transformer.resblocks:
            fused = block.attn.in_proj(block.ln_1(x)).unflatten(2, (2, 3, -1)).transpose(2, 3)
            x = x + block.attn.out_proj(self_attention(fused))
            x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x))))
        x = pool.ln_kv(pool.kv_proj(x))
        queries = (pool.ln_q(pool.query) + pool.pos_embed).expand(len(x), -1, -1)
        return (
            self.ln_post(pool.attn(queries, x + stretched(pool.pos_embed, side), x)[0]) @ self.proj
        )


class Convolution(nn.Module):
    def __init__(self, old, new, size, stride=1, each=False, name="reparam_conv", gelu=True):
        super().__init__()
        self.add_module(
            name, nn.Conv2d(old, new, size, stride, size // 2, groups=old if each else 1)
        )
        self.gelu = gelu

    def forward(self, x):
        x = next(self.children())(x)
        return functional.gelu(x) if self.gelu else x


class FastBlock(nn.Module):
    def __init__(self, width, attends):
        super().__init__()
        conv = Holder(conv=nn.Conv2d(width, width, 7, 1, 3, groups=width, bias=False))
        conv.bn = nn.BatchNorm2d(width)
        conv.bn.running_mean = torch.linspace(-1, 1, width).bfloat16().float()
        conv.bn.running_var = torch.linspace(0.5, 9, width).bfloat16().float()
        wide = 4 * width
        self.convffn = Holder(
            conv=conv, fc1=nn.Conv2d(width, wide, 1), fc2=nn.Conv2d(wide, width, 1)
        )
        if attends:
            self.norm = nn.LayerNorm(width)
            self.token_mixer = Holder(qkv=nn.Linear(width, 3 * width, False))
            self.token_mixer.proj = nn.Linear(width, width)
            self.layer_scale_1, self.layer_scale_2 = table(width, 1, 1), table(width, 1, 1)
        else:
            self.token_mixer = Convolution(width, width, 3, each=True, gelu=False)
            self.layer_scale = table(width, 1, 1)

    def forward(self, x):
        mixer, ffn = self.token_mixer, self.convffn
        if hasattr(self, "norm"):
            fused = mixer.qkv(self.norm(x.flatten(2).mT)).unflatten(2, (3, -1, 32))
            x = x + self.layer_scale_1 * mixer.proj(self_attention(fused)).mT.reshape(x.shape)
            scale = self.layer_scale_2
        else:
            x, scale = mixer(x), self.layer_scale
        return x + scale * ffn.fc2(functional.gelu(ffn.fc1(ffn.conv.bn(ffn.conv.conv(x)))))


class FastVlmTower(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        first, last, network = STAGES[0][0], 2 * STAGES[-1][0], []
        for width, depth, attends in STAGES:
            if width > first:
                halve = Convolution(width // 2, width, 7, 2, True, "lkb_reparam")
                network.append(nn.Sequential())
                network[-1].proj = nn.Sequential(halve, Convolution(width, width, 1))
            if attends:
                network.append(Convolution(width, width, 7, each=True, gelu=False))
            network.append(nn.Sequential(*(FastBlock(width, attends) for _ in range(depth))))
        stem = (3, first, 3, 2), (first, first, 3, 2, True), (first, first, 1)
        model = Holder(
            patch_embed=nn.Sequential(*(Convolution(*sizes) for sizes in stem)),
            network=nn.Sequential(*network),
            conv_exp=Convolution(last // 2, last, 3, each=True, gelu=False),
            head=Holder(proj=table(last, 4)),
        )
        model.conv_exp.se = Holder(reduce=nn.Conv2d(last, 4, 1), expand=nn.Conv2d(4, last, 1))
        self.vision_tower = Holder(vision_tower=Holder(model=model))
        self.mm_projector = nn.Sequential(
            nn.Linear(last, hidden), nn.GELU(), nn.Linear(hidden, hidden)
        )

    def forward(self, tiles):
        model = self.vision_tower.vision_tower.model
        x, se = model.conv_exp(model.network(model.patch_embed(tiles))), model.conv_exp.se
        x = x * se.expand(se.reduce(x.mean((2, 3), keepdim=True)).relu()).sigmoid()
        return self.mm_projector(functional.gelu(x).flatten(2).mT)
