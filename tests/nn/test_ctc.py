"""The CTC loss beyond its rows in the table, and decoding."""

import numpy as np
import pytest

import pydl
from pydl import errors, nn
from pydl.nn import functional as F
from reference.sequences import collapsed, ctc, ctc_labellings, ctc_prefix_search
from support.checks import assert_close


def frames(rng, *shape, spread=1):
    logits = spread * rng.standard_normal(shape)
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def loss_and_gradient(lib, log_probs, *arguments, **options):
    leaf = lib.tensor(log_probs, requires_grad=True)
    loss = lib.nn.functional.ctc_loss(leaf, *map(lib.tensor, arguments), **options)
    loss.sum().backward()
    return loss.detach().numpy(), leaf.grad.numpy()


def test_the_loss_sums_every_path(rng):
    log_probs = frames(rng, 5, 3)
    for labels, total in ctc_labellings(log_probs, 1).items():
        loss = F.ctc_loss(pydl.tensor(log_probs), pydl.tensor(labels).long(), 5, len(labels), 1, "sum")
        assert loss.item() == pytest.approx(-total)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_targets_of_every_width(isa, threads, rng, dtype):
    sizes, log_probs, targets = np.arange(35), frames(rng, 70, 35, 4).astype(dtype), rng.integers(1, 4, (35, 34))
    arguments = targets, (lengths := 2 * sizes + 1), sizes
    losses, gradient = loss_and_gradient(pydl, log_probs, *arguments, reduction="none")

    def twin(values):
        return np.array([ctc(values[: lengths[n], n], targets[n, :n], 0) for n in sizes])

    assert_close(losses, twin(exact := log_probs.astype(float)))
    direction = rng.standard_normal(log_probs.shape)
    slopes = (twin(exact + 1e-6 * direction) - twin(exact - 1e-6 * direction)) / 2e-6
    posteriors = np.exp(exact) * (np.arange(70)[:, None] < lengths)[:, :, None] - gradient
    assert_close((-posteriors * direction).sum((0, 2)), slopes, 1e-5)


def test_a_long_target_that_the_model_finds_very_unlikely(rng):
    """Its probability is far below the smallest float64, even beside that of the other states of its frame."""
    log_probs, target = frames(rng, 1500, 20) + np.eye(20)[0] * 12, rng.integers(1, 20, 300)
    log_probs -= np.logaddexp.reduce(log_probs, 1, keepdims=True)
    single, double = (loss_and_gradient(pydl, log_probs.astype(dtype), target, 1500, 300) for dtype in "fd")
    assert double[0] == pytest.approx(ctc(log_probs, target, 0) / 300)
    assert_close(single[0], double[0])
    assert_close(single[1], double[1], 1e-3)


@pytest.mark.torch
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_the_gradient_of_bare_log_probabilities_is_torchs(torch, rng, zero_infinity):
    """The second target cannot fit, the third has no frames, and the targets are floats."""
    arguments = frames(rng, 6, 4, 3), np.float32([[1, 2], [1, 1], [0, 0], [2, 0]]), [6, 2, 0, 3], [2, 2, 0, 1]
    ours, theirs = (
        loss_and_gradient(lib, *arguments, reduction="none", zero_infinity=zero_infinity) for lib in (pydl, torch)
    )
    for got, expected in zip(ours, theirs, strict=True):
        assert_close(got, expected)


def test_padding_masked_classes_and_unused_losses_leave_no_nan(rng):
    log_probs = np.concatenate([frames(rng, 4, 2, 3), np.full((4, 2, 1), -np.inf)], 2)
    log_probs[3] = np.nan
    leaf = pydl.tensor(log_probs, requires_grad=True)
    losses = F.ctc_loss(leaf, pydl.tensor([[1, -1], [2, 3]]), [3, 3], [1, 2], reduction="none")
    losses[0].backward()
    assert losses.tolist() == [pytest.approx(ctc(log_probs[:3, 0], [1], 0)), np.inf]
    assert leaf.grad[:3, 0, :3].abs().min() > 0
    assert leaf.grad.count_nonzero() == 9
    assert F.ctc_loss(leaf, pydl.tensor([1, 2]), [4, 3], [1, 1], reduction="none").isnan().tolist() == [True, False]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"targets": [[1, 3], [1, 1]]}, errors.IndexRangeError, "`targets` holds 3, which is out of range for 3"),
        ({"targets": [1, 2]}, errors.ShapeError, "2 labels, but `target_lengths` add up to 3"),
        ({"targets": [[1.5, 1], [1, 1]]}, errors.DTypeError, "`targets` must hold integers"),
        ({"input_lengths": [4, 5]}, errors.ArgumentError, "`input_lengths` holds 5, .* from 0 to 4"),
        ({"input_lengths": [4] * 4}, errors.ShapeError, "4 entries, but the input has 2 sequences"),
        ({"target_lengths": [3, 1]}, errors.ArgumentError, "`target_lengths` holds 3"),
        ({"blank": 3}, errors.IndexRangeError, "`blank` is 3"),
        ({"reduction": "batchmean"}, errors.ArgumentError, "`reduction` must be"),
    ],
)
def test_mistakes(change, error, message):
    arguments = {"targets": [[1, 2], [1, 1]], "input_lengths": [4, 4], "target_lengths": [2, 1]} | change
    with pytest.raises(error, match=f"ctc_loss: .*{message}"):
        F.ctc_loss(pydl.zeros(4, 2, 3), pydl.tensor(arguments.pop("targets")), **arguments)


def test_greedy_decoding(rng):
    log_probs, lengths = frames(rng, 30, 3, 3), [30, 0, 11]
    expected = [list(collapsed(log_probs[:size, n].argmax(1), 2)) for n, size in enumerate(lengths)]
    assert nn.utils.ctc_greedy_decode(pydl.tensor(log_probs), lengths, blank=2) == expected
    assert nn.utils.ctc_greedy_decode(pydl.tensor(log_probs[:, 0]), blank=2) == expected[:1]


def test_a_wide_beam_finds_every_labelling(rng):
    log_probs = frames(rng, 5, 3)
    (found,) = nn.utils.ctc_beam_decode(pydl.tensor(log_probs), beams=100)
    ranked = sorted(ctc_labellings(log_probs, 0).items(), key=lambda item: -item[1])
    assert found == [(list(labels), pytest.approx(total)) for labels, total in ranked]


@pytest.mark.parametrize(("beams", "classes"), [(1, 4), (3, 3), (3, 12), (8, 3)])
def test_a_narrow_beam_is_that_of_trying_every_class(threads, rng, beams, classes):
    log_probs, lengths = frames(rng, 25, 6, classes, spread=1.5), [25, 0, 7, 25, 25, 25]
    found = nn.utils.ctc_beam_decode(pydl.tensor(log_probs), lengths, blank=1, beams=beams)
    for n, size in enumerate(lengths):
        expected = ctc_prefix_search(log_probs[:size, n], 1, beams)
        assert found[n] == [(labels, pytest.approx(total)) for labels, total in expected]


def test_the_beam_adds_up_alignments_that_greedy_decoding_keeps_apart():
    log_probs = pydl.tensor([[0.6, 0.4], [0.6, 0.4]]).log()
    assert nn.utils.ctc_greedy_decode(log_probs) == [[]]
    assert nn.utils.ctc_beam_decode(log_probs)[0][0] == ([1], pytest.approx(np.log(0.64)))
    assert nn.utils.ctc_beam_decode(log_probs * np.nan) == [[]]
    with pytest.raises(errors.ArgumentError, match="ctc_beam_decode: `beams` must be from 1"):
        nn.utils.ctc_beam_decode(log_probs, beams=0)
