"""From spelling to pronunciation, by CTC or by an encoder and a decoder with attention.

FOLDER has train.tsv and test.tsv, which may be compressed as .xz. A line is a word, a tab, and its phonemes with spaces
between them, as in CMUdict. A word may have several lines, and is then measured against the nearest.
"""

import argparse
import lzma
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydl
from pydl import nn
from pydl.nn import functional as F
from pydl.nn.utils import beam_search, ctc_beam_decode, ctc_greedy_decode

Entry = tuple[str, list[str]]

END = 0  # Also the padding, an unknown letter, the decoder's first token and CTC's blank.
WIDTH, BATCH_SIZE, RATE = 96, 128, 0.01
FRAMES = 2  # For each letter, since CTC needs one for each phoneme, and x is K S.


def read_entries(folder: Path, split: str) -> list[Entry]:
    path = next(folder.glob(f"{split}.tsv.xz"), folder / f"{split}.tsv")
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as file:
        entries = [(cells[0], cells[1:]) for line in file if (cells := line.split())]
    if not entries or not all(phonemes for _, phonemes in entries):
        raise ValueError(f"each line of {path.name} must be a word, a tab and its phonemes")
    return entries


def padded(rows: Sequence[Sequence[str]], ids: dict[str, int]) -> tuple[pydl.Tensor, pydl.Tensor]:
    """The ids (batch, longest), and the lengths."""
    longest = max(map(len, rows))
    table = [[ids.get(each, END) for each in row] + [END] * (longest - len(row)) for row in rows]
    return pydl.tensor(table), pydl.tensor([len(row) for row in rows])


class Encoder(nn.Module):
    def __init__(self, letters: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(letters, WIDTH // 2)
        self.lstm = nn.LSTM(WIDTH // 2, WIDTH, layers, batch_first=True, bidirectional=True)

    def forward(self, letters: pydl.Tensor, lengths: pydl.Tensor) -> Any:
        """(batch, letters, 2 * WIDTH)."""
        return self.lstm(self.embedding(letters), lengths=lengths)[0]


class CTCModel(nn.Module):
    def __init__(self, letters: int, phonemes: int) -> None:
        super().__init__()
        self.encoder, self.output = Encoder(letters, 2), nn.Linear(2 * WIDTH, FRAMES * phonemes)
        self.criterion = nn.CTCLoss(END, zero_infinity=True)  # An abbreviation may have too few frames.

    def forward(self, letters: pydl.Tensor, lengths: pydl.Tensor) -> Any:
        """Log-probabilities (frames, batch, phonemes)."""
        logits = self.output(self.encoder(letters, lengths)).view(len(letters), FRAMES * letters.size(1), -1)
        return logits.log_softmax(2).transpose(0, 1)

    def loss(self, letters: pydl.Tensor, lengths: pydl.Tensor, targets: pydl.Tensor, sizes: pydl.Tensor) -> Any:
        return self.criterion(self(letters, lengths), targets, FRAMES * lengths, sizes)

    def decode(self, letters: pydl.Tensor, lengths: pydl.Tensor, beams: int) -> list[list[int]]:
        if beams == 1:
            return ctc_greedy_decode(self(letters, lengths), FRAMES * lengths, blank=END)
        return [found[0][0] for found in ctc_beam_decode(self(letters, lengths), FRAMES * lengths, beams=beams)]


class AttentionModel(nn.Module):
    """The decoder attends after its LSTM, so in training that reads the whole target in one call."""

    def __init__(self, letters: int, phonemes: int) -> None:
        super().__init__()
        self.encoder, self.embedding = Encoder(letters, 1), nn.Embedding(phonemes, WIDTH // 2)
        self.first, self.query = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.decoder = nn.LSTM(WIDTH // 2, WIDTH, batch_first=True)
        self.output = nn.Sequential(nn.Linear(3 * WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, phonemes))

    def start(self, letters: pydl.Tensor, lengths: pydl.Tensor) -> tuple[Any, ...]:
        """The state: the LSTM's, the encoded letters, and which of those are not padding."""
        memory = self.encoder(letters, lengths)
        first = self.first(memory[:, 0]).unsqueeze(0)
        return (first.tanh(), first), memory, (pydl.arange(letters.size(1)) < lengths[:, None]).unsqueeze(1)

    def forward(self, tokens: pydl.Tensor, state: tuple[Any, ...]) -> tuple[pydl.Tensor, tuple[Any, ...]]:
        """Log-probabilities (batch, steps, phonemes) of what follows each of `tokens`, and the new state."""
        recurrent, memory, mask = state
        hidden, recurrent = self.decoder(self.embedding(tokens), recurrent)
        context = F.scaled_dot_product_attention(self.query(hidden), memory, memory, mask)
        return self.output(pydl.cat([hidden, context], 2)).log_softmax(2), (recurrent, memory, mask)

    def loss(self, letters: pydl.Tensor, lengths: pydl.Tensor, targets: pydl.Tensor, sizes: pydl.Tensor) -> Any:
        log_probs, _ = self(F.pad(targets, (1, 0), value=END), self.start(letters, lengths))
        wanted = F.pad(targets, (0, 1), value=END)
        wanted = wanted.masked_fill(pydl.arange(wanted.size(1)) > sizes[:, None], -100)
        return F.nll_loss(log_probs.flatten(0, 1), wanted.flatten())

    def decode(self, letters: pydl.Tensor, lengths: pydl.Tensor, beams: int) -> list[list[int]]:
        def step(tokens: pydl.Tensor, state: tuple[Any, ...]) -> tuple[pydl.Tensor, tuple[Any, ...]]:
            log_probs, state = self(tokens[:, None], state)
            return log_probs[:, 0], state

        longest = FRAMES * letters.size(1) + 5
        tokens, _ = beam_search(step, self.start(letters, lengths), END, END, beams, longest, state_dim=(1, 0, 0))
        return [[token for token in row if token != END] for row in tokens[:, 0].tolist()]


MODELS = {"ctc": CTCModel, "attention": AttentionModel}


def train(model: Any, entries: list[Entry], letters: dict[str, int], phonemes: dict[str, int], epochs: int) -> None:
    steps = epochs * math.ceil(len(entries) / BATCH_SIZE)
    optimizer = pydl.optim.AdamW(model.parameters(), RATE, (0.9, 0.98))
    scheduler = pydl.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for epoch in range(1, epochs + 1):
        # The words of a batch are about equally long, so there is little padding.
        ordered = sorted((entries[i] for i in pydl.randperm(len(entries)).tolist()), key=lambda entry: len(entry[0]))
        losses = []
        for start in (BATCH_SIZE * pydl.randperm(steps // epochs)).tolist():
            words, sounds = zip(*ordered[start : start + BATCH_SIZE], strict=True)
            loss = model.loss(*padded(words, letters), *padded(sounds, phonemes))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")


def edit_distance(first: list[int], second: list[int]) -> int:
    above = list(range(len(second) + 1))
    for row, ours in enumerate(first, 1):
        costs = [row]
        for column, theirs in enumerate(second):
            costs.append(min(above[column] + (ours != theirs), above[column + 1] + 1, costs[-1] + 1))
        above = costs
    return above[-1]


@pydl.no_grad()
def error_rates(
    model: Any, entries: list[Entry], letters: dict[str, int], phonemes: dict[str, int], beams: int
) -> tuple[float, float]:
    """Of words, and of phonemes."""
    right, errors = dict[str, list[list[int]]](), []
    for word, sounds in entries:
        right.setdefault(word, []).append([phonemes.get(sound, -1) for sound in sounds])
    words = sorted(right, key=len)
    for batch in (words[start : start + BATCH_SIZE] for start in range(0, len(words), BATCH_SIZE)):
        for word, found in zip(batch, model.decode(*padded(batch, letters), beams), strict=True):
            errors.append(min((edit_distance(found, each), len(each)) for each in right[word]))
    distances, sizes = zip(*errors, strict=True)
    return sum(map(bool, distances)) / len(words), sum(distances) / sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--model", choices=MODELS, default="ctc")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--split", default="test", help="the name of the file to measure on, before .tsv")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        entries, held_out = (read_entries(arguments.folder, split) for split in ("train", arguments.split))
    except (OSError, EOFError, ValueError, lzma.LZMAError) as error:
        parser.error(f"{arguments.folder}: {error}")
    letters, phonemes = (
        {symbol: number for number, symbol in enumerate(sorted(set().union(*column)), 1)}
        for column in zip(*entries, strict=True)
    )
    pydl.manual_seed(0)
    model = MODELS[arguments.model](len(letters) + 1, len(phonemes) + 1)
    train(model, entries, letters, phonemes, arguments.epochs)
    for beams in (1, 5):
        rates = error_rates(model.eval(), held_out, letters, phonemes, beams)
        print(f"beams {beams}: word error rate {rates[0]:.3f}, phoneme error rate {rates[1]:.3f}")


if __name__ == "__main__":
    main()
