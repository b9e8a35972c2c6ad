"""A graph convolutional network finds three communities from a few labelled nodes."""

import numpy as np
import torch
import torch.nn.functional as F
from helpers import best_device, initialise, noise, rng
from torch.nn.modules.module import Module
from torch.nn.parameter import Parameter

NODES = 90


class Convolution(Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = Parameter(torch.FloatTensor(inputs, outputs)), Parameter(torch.empty(outputs))

    def forward(self, x, neighbours, product):
        return product(neighbours, torch.mm(x, self.weight)) + self.bias


class Network(Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Convolution(12, 16), Convolution(16, 3)

    def forward(self, x, neighbours):
        x = F.relu(self.first(x, neighbours, torch.spmm))
        return F.log_softmax(self.second(x, neighbours, torch.sparse.mm), dim=1)


device, groups = best_device(), np.arange(NODES) % 3
links = rng.random((NODES, NODES)) < np.where(groups[:, None] == groups, 0.15, 0.005)
links = links | links.T | np.eye(NODES, dtype=bool)
rows, columns = links.nonzero()
shares = torch.from_numpy(1 / links.sum(1)[rows]).float()
neighbours = torch.sparse_coo_tensor(torch.from_numpy(np.vstack((rows, columns))), shares, torch.Size(links.shape))
neighbours, features, labels = neighbours.coalesce().to(device), noise(NODES, 12).to(device), torch.LongTensor(groups)
known = torch.arange(NODES) < 24

model = initialise(Network(), 0.3).to(device)
optimizer = torch.optim.NAdam(model.parameters(), lr=0.02, weight_decay=5e-4)
for epoch in range(40):
    optimizer.zero_grad()
    loss = F.nll_loss(model(features, neighbours)[known], labels[known].to(device))
    loss.backward()
    optimizer.step()
    if epoch % 5 == 0:
        print(f"loss {loss.item():.5f}")

guesses = model.eval()(features, neighbours).max(1)[1].type_as(labels)
print("result", guesses.eq(labels)[~known].double().mean().item() > 0.8)
