"""An actor and a critic learn to pick a lane and a speed that suit the state."""

import torch
import torch.multiprocessing as mp
import torch.nn.functional as F
from helpers import initialise, noise
from torch import nn, optim
from torch.distributions import Categorical, Independent, kl_divergence
from torch.distributions.normal import Normal


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = nn.Sequential(nn.Linear(4, 32), nn.Tanh()), nn.Linear(32, 5)
        self.log_std = nn.Parameter(torch.zeros(1))

    def forward(self, states):
        logits, mean, value = self.heads(self.body(states)).split([3, 1, 1], dim=-1)
        return Categorical(logits=logits), Independent(Normal(mean, self.log_std.exp()), 1), value.squeeze(-1)


def reward(states, lanes, speeds):
    return (lanes == states[:, :3].argmax(-1)).float() - 0.3 * (speeds[:, 0] - states[:, 3]).abs()


def train(agent):
    optimizer = optim.RAdam(agent.parameters(), lr=0.05, betas=(0.9, 0.99))
    for step in range(80):
        states = noise(256, 4)
        lane, speed, value = agent(states)
        lanes, speeds = lane.sample(), speed.sample()
        rewards = reward(states, lanes, speeds)
        actor = -((lane.log_prob(lanes) + speed.log_prob(speeds)) * (rewards - value.detach())).mean()
        prior = Independent(Normal(torch.zeros(1), torch.ones(1)), 1)
        caution = (kl_divergence(speed, prior) - lane.entropy()).mean()
        optimizer.zero_grad()
        (actor + F.smooth_l1_loss(value, rewards) + 0.01 * caution).backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"loss {1.3 - rewards.mean():.5f}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    agent = initialise(Agent()).share_memory()
    worker = mp.get_context("fork").Process(target=train, args=(agent,))
    worker.start()
    worker.join()
    with torch.no_grad():
        states = noise(1000, 4)
        lane, speed, _ = agent(states)
        print("result", worker.exitcode, bool(reward(states, lane.mode, speed.mean).mean() > 0.8))
