"""DINOv2-small (ViT-S/14) for inference, under the parameter names of its published file."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, DEPTH, PATCH, TRAINED_GRID = 384, 6, 12, 14, 37


def _gain() -> nn.ParameterDict:
    return nn.ParameterDict({"lambda1": torch.ones(WIDTH)})


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        inputs = nn.ModuleDict({n: nn.Linear(WIDTH, WIDTH) for n in ("query", "key", "value")})
        output = nn.ModuleDict({"dense": nn.Linear(WIDTH, WIDTH)})
        self.attention = nn.ModuleDict({"attention": inputs, "output": output})
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(WIDTH, 4 * WIDTH), "fc2": nn.Linear(4 * WIDTH, WIDTH)}
        )
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.layer_scale1, self.layer_scale2 = _gain(), _gain()

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        query, key, value = (
            layer(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for layer in self.attention["attention"].children()
        )
        mixed = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
        mixed = self.get_submodule("attention.output.dense")(mixed.flatten(2))
        tokens = tokens + self.layer_scale1["lambda1"] * mixed
        hidden = functional.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return tokens + self.layer_scale2["lambda1"] * self.mlp["fc2"](hidden)


class Dinov2(nn.Module):
    """(batch, 3, side, side) to the class token, (batch, 384)."""

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ParameterDict(
            {
                "cls_token": torch.zeros(1, 1, WIDTH),
                "position_embeddings": torch.zeros(1, TRAINED_GRID**2 + 1, WIDTH),
            }
        )
        patches = nn.ModuleDict({"projection": nn.Conv2d(3, WIDTH, PATCH, PATCH)})
        self.embeddings.add_module("patch_embeddings", patches)
        self.encoder = nn.ModuleDict({"layer": nn.Sequential(*(_Block() for _ in range(DEPTH)))})
        self.layernorm = nn.LayerNorm(WIDTH, 1e-6)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.get_submodule("embeddings.patch_embeddings.projection")(images)
        positions = self.embeddings["position_embeddings"]
        grid = positions[:, 1:].mT.unflatten(2, (TRAINED_GRID, TRAINED_GRID))
        grid = functional.interpolate(grid.float(), patches.shape[2:], mode="bicubic")
        first = (self.embeddings["cls_token"] + positions[:, :1]).expand(len(images), -1, -1)
        tokens = torch.cat([first, (patches + grid.to(patches.dtype)).flatten(2).mT], dim=1)
        return self.layernorm(self.encoder["layer"](tokens)[:, 0])
