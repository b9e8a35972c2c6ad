import numpy as np
import pytest

import pydl
from pydl._core.cpu import random
from pydl._core.cpu._runtime import runtime

pytestmark = pytest.mark.usefixtures("isa", "threads")

KEY = 0x9E3779B97F4A7C15


def threefry(key, count):
    """Both words for the counters 0, 1, ..., each as rows of 16."""
    keys = [key & 0xFFFFFFFF, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = np.arange(count, dtype=np.uint32) + np.uint32(keys[0]), np.full(count, keys[1], np.uint32)
    for stage in range(1, 6):
        for bits in (13, 15, 26, 6) if stage % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << np.uint32(bits) | y >> np.uint32(32 - bits)) ^ x
        x, y = x + np.uint32(keys[stage % 3]), y + np.uint32(keys[(stage + 1) % 3]) + np.uint32(stage)
    return x.reshape(-1, 16), y.reshape(-1, 16)


def test_the_published_answer_for_a_key_and_a_counter_of_zero():
    values = random.draw((17,), 0, False)
    assert [values[0] * 2**24, values[16] * 2**24] == [0x6B200159 >> 8, 0x99BA4EFE >> 8]


@pytest.mark.parametrize("size", [0, 5, 64, 40_003])
def test_against_numpy(size):
    first, second = threefry(KEY, 16 * 1251)
    uniform = np.hstack([first >> 8, second >> 8]).ravel() / 2**24
    assert np.array_equal(random.draw((size,), KEY, False), uniform[:size])

    radius = np.sqrt(-2 * np.log((first >> 1 | 1).astype(np.float32).astype(float) / 2**31))
    angle = (((second >> 9) + 0.5) / 2**23 - 0.5) * np.pi / 2
    angle = np.where(second & 2, np.pi / 2 - angle, angle) + np.pi * (second & 1)
    normal = np.hstack([radius * np.cos(angle), radius * np.sin(angle)]).ravel()
    np.testing.assert_allclose(random.draw((size,), KEY, True), normal[:size], rtol=1e-6, atol=1e-7)


def test_normals_are_the_same_bits_as_on_the_plainest_instruction_set():
    values, own = random.draw((50_001,), KEY, True), runtime.instruction_set()
    runtime.use_instruction_set(runtime.instruction_sets()[0])
    try:
        assert np.array_equal(values, random.draw((50_001,), KEY, True))
    finally:
        runtime.use_instruction_set(own)


def test_large_draws_are_normal_and_independent():
    pydl.manual_seed(0)
    values, following = (pydl.randn(1 << 18).numpy().astype(float) for _ in range(2))
    ranks = (np.arange(len(values)) + 0.5) / len(values)
    shares = (1 + pydl.from_numpy(np.sort(values) / 2**0.5).erf().numpy()) / 2
    assert np.abs(shares - ranks).max() < 2 / len(values) ** 0.5  # Kolmogorov's test, at one in a thousand.
    for other in (following, np.roll(values, 1), np.roll(values, 16)):
        assert abs(np.corrcoef(values, other)[0, 1]) < 0.008
        assert abs(np.corrcoef(values**2, other**2)[0, 1]) < 0.008
