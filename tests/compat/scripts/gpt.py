"""A small GPT, with mixed precision, gradient accumulation, a checkpoint, and DDP if a launcher set RANK."""

import argparse
import inspect
import math
import os

import numpy as np
import torch
import torch.distributed as dist
import torch.nn as nn
from helpers import best_device, initialise, rng
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler

WIDTH, HEADS, CONTEXT, VOCABULARY, ACCUMULATED = 32, 4, 12, 11, 2


@torch.jit.script
def swish(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.mix, self.merge = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.mix(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(swish(self.up(self.norms[1](x))))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.places(torch.arange(ids.size(1), device=ids.device))))


parser = argparse.ArgumentParser()
parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
parser.add_argument("--compile", action="store_true")
args = parser.parse_args()

device, is_shared = best_device(), "RANK" in os.environ
if is_shared:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) if device.type == "cuda" else -1)
rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
torch.backends.cuda.matmul.allow_tf32 = True
torch.set_float32_matmul_precision("high")

counting = (rng.integers(VOCABULARY, size=(256, 1)) + 3 * np.arange(CONTEXT + 1)) % VOCABULARY
data = TensorDataset(torch.from_numpy(counting))
loader = DataLoader(data, batch_size=8, sampler=DistributedSampler(data, world, rank, shuffle=False))

bare = initialise(GPT()).to(device)
model = torch.compile(bare) if args.compile else bare
model = DistributedDataParallel(model) if is_shared else model
groups = [
    {"params": [p for p in bare.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
    for decays in (True, False)
]
can_fuse = device.type == "cuda" and "fused" in inspect.signature(torch.optim.AdamW).parameters
optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), fused=can_fuse)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + math.cos(step / 8)) / 2)
scaler = torch.amp.GradScaler(device.type, init_scale=256, growth_interval=5)

for number, (ids,) in enumerate(loader, 1):
    ids = ids.to(device, non_blocking=True)
    with torch.autocast(device.type, dtype=getattr(torch, args.dtype)):
        loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    scaler.scale(loss / ACCUMULATED).backward()
    if number % ACCUMULATED == 0:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad(set_to_none=True)
        print(f"loss {loss.item():.5f}")

if rank == 0:
    torch.save(
        {"model": bare.state_dict(), "optimizer": optimizer.state_dict(), "scaler": scaler.state_dict()}, "gpt.pt"
    )
    checkpoint, restored = torch.load("gpt.pt", map_location=device, weights_only=True), GPT().to(device).eval()
    restored.load_state_dict(checkpoint["model"])
    text = torch.tensor([[0, 3]], device=device)
    with torch.inference_mode():
        for _ in range(8):
            text = torch.cat([text, restored(text)[:, -1].argmax(-1, keepdim=True)], dim=1)
    print("result", text[0].tolist(), checkpoint["scaler"]["scale"])
if is_shared:
    dist.destroy_process_group()
