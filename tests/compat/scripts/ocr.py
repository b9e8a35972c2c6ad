"""A convolutional recurrent network reads strips of made-up glyphs, and is trained with CTC."""

import itertools

import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.utils.data
from helpers import best_device, initialise, noise, rng

GLYPHS = noise(5, 8, 6)  # The first stands for CTC's blank, and is never drawn.


class Strips(torch.utils.data.Dataset):
    def __init__(self, count):
        self.labels = [rng.permutation(4)[: rng.integers(2, 5)] + 1 for _ in range(count)]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        label = torch.as_tensor(self.labels[index])
        return nn.functional.pad(torch.cat(list(GLYPHS[label]), 1), (0, 6 * (4 - len(label))))[None], label


def collate(examples):
    images, labels = zip(*examples, strict=True)
    return torch.stack(images), torch.cat(labels).int(), torch.IntTensor([len(label) for label in labels])


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d((4, 2))
        )
        self.rnn, self.classes = nn.LSTM(32, 16, bidirectional=True), nn.Linear(32, len(GLYPHS))

    def forward(self, images):
        self.rnn.flatten_parameters()
        columns = self.features(images).flatten(1, 2).permute(2, 0, 1)
        return self.classes(self.rnn(columns)[0]).log_softmax(2)


cudnn.benchmark = True
device = best_device()
model = nn.DataParallel(initialise(Reader()), dim=0).to(device)
criterion, optimizer = nn.CTCLoss(zero_infinity=True), torch.optim.Adamax(model.parameters(), lr=0.03)
for step, (images, targets, lengths) in enumerate(torch.utils.data.DataLoader(Strips(1280), 16, collate_fn=collate)):
    scores = model(images.to(device))
    loss = criterion(scores, targets, torch.full((len(images),), len(scores), dtype=torch.int32), lengths)
    model.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"loss {loss.item():.5f}")

assert all(key.startswith("module.") for key in model.state_dict())
images, targets, _ = collate(list(Strips(4)))
with torch.no_grad():
    _, paths = torch.jit.trace(model.module.eval(), images)(images).max(2)
print("result", [k for path in paths.t().tolist() for k, _ in itertools.groupby(path) if k] == targets.tolist())
