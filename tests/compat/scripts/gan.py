"""A convolutional GAN with a gradient penalty learns to draw a bright stripe."""

import torch
import torch.nn as nn
import torch.nn.parallel
import torch.optim as optim
from helpers import best_device, initialise, noise
from torch.autograd import Variable, grad

BATCH = 16


class Network(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        if (isinstance(x, torch.cuda.FloatTensor) or x.is_xpu) and torch.accelerator.device_count() > 1:
            return nn.parallel.data_parallel(self.layers, x)
        return self.layers(x)


device = best_device()
painter = Network(
    nn.ConvTranspose2d(6, 8, 4, bias=False),
    nn.BatchNorm2d(8),
    nn.ReLU(True),
    nn.ConvTranspose2d(8, 1, 4, 2, 1),
    nn.Tanh(),
)
critic = Network(nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(8, 1, 4), nn.Flatten(0))
painter, critic = (initialise(each).to(device) for each in (painter, critic))
painter_steps, critic_steps = (optim.Adam(each.parameters(), lr=0.01, betas=(0.5, 0.99)) for each in (painter, critic))
criterion, stripe = nn.BCEWithLogitsLoss(), torch.full((8, 8), -0.6).index_fill(0, torch.tensor([3, 4]), 0.6).to(device)

for step in range(60):
    real = Variable(stripe + 0.2 * noise(BATCH, 1, 8, 8).to(device), requires_grad=True)
    fake, label = painter(noise(BATCH, 6, 1, 1).to(device)), torch.ones(BATCH, device=device)
    critic.zero_grad()
    verdicts = critic(real)
    (slopes,) = grad(verdicts.sum(), real, create_graph=True)
    penalty = slopes.flatten(1).norm(dim=1).pow(2).mean()
    (criterion(verdicts, label) + criterion(critic(fake.detach()), 1 - label) + penalty).backward()
    critic_steps.step()
    painter.zero_grad()
    criterion(critic(fake), label).backward()
    painter_steps.step()
    if step % 10 == 0:
        print(f"loss {(fake.data.mean(0) - stripe).abs().mean():.5f}")

with open("painter.pth", "wb") as file:
    torch.save(painter.state_dict(), file)
torch.testing.assert_close(torch.load("painter.pth"), painter.state_dict())
codes = noise(64, 6, 1, 1).to(device)
rows = torch.export.export(painter.eval(), (codes,)).module()(codes).mean((0, 1, 3))
print("result", sorted(rows.topk(2).indices.tolist()))
