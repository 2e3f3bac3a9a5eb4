"""ResNet-18 and ResNet-50. torchvision's takes nearly as long to import as torch itself."""

from collections.abc import Callable

from torch import Tensor, cat, nn
from torch.nn import functional

# Blocks in each stage, and each block's kernel sizes. The layers have torchvision's names.
LAYOUTS = {"resnet18": ((2, 2, 2, 2), (3, 3)), "resnet50": ((3, 4, 6, 3), (1, 3, 1))}


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, kernels: tuple[int, ...], stride: int) -> None:
        super().__init__()
        self.depth, self.outputs = len(kernels), width * (4 if len(kernels) == 3 else 1)
        sizes = [inputs, *[width] * (self.depth - 1), self.outputs]
        for n, kernel in enumerate(kernels):
            step = stride if n == kernels.index(3) else 1
            conv = nn.Conv2d(sizes[n], sizes[n + 1], kernel, step, kernel // 2, bias=False)
            self.add_module(f"conv{n + 1}", conv)
            self.add_module(f"bn{n + 1}", nn.BatchNorm2d(sizes[n + 1]))
        self.downsample: Callable[[Tensor], Tensor] = nn.Identity()
        if stride > 1 or inputs != self.outputs:
            shortcut = nn.Conv2d(inputs, self.outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(self.outputs))

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = self.downsample(maps)
        for n in range(1, self.depth + 1):
            maps = self.get_submodule(f"bn{n}")(self.get_submodule(f"conv{n}")(maps))
            maps = functional.relu(maps if n < self.depth else maps + shortcut, inplace=True)
        return maps


class ResNet(nn.Module):
    """Up to the pooled last stage, without a classifier."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool, self.inplanes = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), 64
        counts, kernels = LAYOUTS[name]
        for stage, count in enumerate(counts):
            blocks = []
            for n in range(count):
                stride = 2 if stage and not n else 1
                blocks.append(_Block(self.inplanes, 64 << stage, kernels, stride))
                self.inplanes = blocks[-1].outputs
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))

    def pooled_stages(self, maps: Tensor, stages: tuple[int, ...]) -> Tensor:
        """The generalised mean of each of `stages`, at unit length, side by side."""
        maps, pooled = self.maxpool(self.relu(self.bn1(self.conv1(maps)))), []
        for stage in range(1, stages[-1] + 1):
            maps = self.get_submodule(f"layer{stage}")(maps)
            if stage in stages:
                cubes = maps.float().pow(3).mean((2, 3))
                pooled.append(functional.normalize(cubes.clamp(min=1e-12).pow(1 / 3)))
        return cat(pooled, 1).to(maps.dtype)

    def forward(self, maps: Tensor) -> Tensor:
        for layer in self.children():
            maps = layer(maps)
        return functional.adaptive_avg_pool2d(maps, 1).flatten(1)
