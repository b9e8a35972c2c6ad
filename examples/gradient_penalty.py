"""A Wasserstein GAN with a gradient penalty, on points in a plane. With PyTorch imported instead, it runs the same."""

import numpy as np

import pydl as torch
from pydl import nn

BATCH, PENALTY, CRITIC_STEPS = 128, 1.0, 5
CENTRE, RADIUS = (2.0, -1.0), 1.0


def draw_ring(rng: np.random.Generator) -> torch.Tensor:
    angles = rng.uniform(0, 2 * np.pi, BATCH)
    return torch.tensor(CENTRE + RADIUS * np.stack([np.cos(angles), np.sin(angles)], 1), dtype=torch.float32)


def network(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, outputs))


def build_model() -> nn.ModuleDict:
    return nn.ModuleDict({"generator": network(2), "critic": network(1)})


def slopes(critic: nn.Module, points: torch.Tensor) -> torch.Tensor:
    """The length of the critic's gradient at each point. It has a history, so a loss on it trains the critic."""
    points = points.detach().requires_grad_()
    (gradients,) = torch.autograd.grad(critic(points).sum(), points, create_graph=True)
    return gradients.norm(dim=1)


def train(model: nn.ModuleDict, epochs: int = 20) -> list[float]:
    """Returns, for each step, how far the generated points are from the ring on average."""
    rng = np.random.default_rng(0)  # The two libraries draw different numbers from one seed, so NumPy draws them.
    generator, critic = model["generator"], model["critic"]
    for_generator, for_critic = (torch.optim.Adam(each.parameters(), 1e-3, (0.5, 0.9)) for each in (generator, critic))

    def generate() -> torch.Tensor:
        return generator(torch.tensor(rng.standard_normal((BATCH, 2)), dtype=torch.float32))

    distances = []
    for epoch in range(1, epochs + 1):
        for _ in range(50):
            for _ in range(CRITIC_STEPS):
                real, fake = draw_ring(rng), generate().detach()
                between = real.lerp(fake, torch.tensor(rng.random((BATCH, 1)), dtype=torch.float32))
                penalty = (slopes(critic, between) - 1).relu().square().mean()
                for_critic.zero_grad()
                (critic(fake).mean() - critic(real).mean() + PENALTY * penalty).backward()
                for_critic.step()
            fake = generate()
            for_generator.zero_grad()
            (-critic(fake).mean()).backward()
            for_generator.step()
            distances.append(((fake - torch.tensor(CENTRE)).norm(dim=1) - RADIUS).abs().mean().item())
        print(f"epoch {epoch}: {np.mean(distances[-50:]):.3f} from the ring, with a penalty of {penalty.item():.4f}")
    return distances


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build_model())
