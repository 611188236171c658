"""Finds the one wrong layer in a port of a small bfloat16 decoder: python examples/audit_port.py [FOLDER]"""

import copy
import sys

import torch
from torch import nn

import goldenctl

WIDTH, HEADS = 64, 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.scale = (WIDTH // HEADS) ** -0.5

    def forward(self, x, cache):
        q, k, v = self.qkv(x).view(1, len(x), 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        if cache:
            k, v = torch.cat([cache["k"], k], 2), torch.cat([cache["v"], v], 2)
        cache.update(k=k, v=v)
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=len(x) > 1, scale=self.scale)
        return self.out(y[0].transpose(0, 1).flatten(1))


class Decoder(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(depth))
        self.layers = nn.ModuleList(Attention() for _ in range(depth))

    def forward(self, x, caches):
        for norm, layer, cache in zip(self.norms, self.layers, caches, strict=True):
            x = x + layer(norm(x), cache)
        return x


torch.manual_seed(0)
original = Decoder(depth=4).bfloat16()
port = copy.deepcopy(original)  # Yours would be on the NPU, with its own kernels.
port.layers[2].scale = WIDTH**-0.5  # the bug

tokens, caches = torch.randn(17, WIDTH).bfloat16(), [{} for _ in port.layers]
with torch.no_grad(), goldenctl.audit(port, against=original) as found:
    port(tokens[:16], caches)  # the prompt
    port(tokens[16:], caches)  # one decoding step

print(found)
for folder in sys.argv[1:]:
    found.html(f"{folder}/audit.html")
    found.save(folder)
assert {failure.module for failure in found.failures} == {"layers.2"}
