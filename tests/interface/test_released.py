"""A program written for a release runs on every later one: what released.txt lists may grow, but not shrink."""

import pytest

import pydl
from interface.listing import RELEASED, broken, interface, still_serves

LISTED = RELEASED.read_text(encoding="utf-8")


def test_all_that_was_released_is_still_there():
    assert len(LISTED.splitlines()) > 2000
    assert broken(LISTED, interface()) == []


def test_a_lost_name_method_or_option_is_noticed(monkeypatch):
    monkeypatch.setattr(pydl.special, "__all__", [name for name in pydl.special.__all__ if name != "cbrt"])
    monkeypatch.delattr(pydl.Trainer, "skip")
    monkeypatch.setattr(pydl.TrainerConfig, "patience", 7)
    messages = set(broken(f"{LISTED}$ pydl info --all", interface()))
    assert messages >= {
        "$ pydl info --all: it is gone",
        "pydl.Trainer.skip: it is gone",
        "pydl.TrainerConfig.patience: it was `= 6`, and is `= 7`",
        "pydl.special.cbrt: it is gone",
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=None, **more)"),
        ("(a, *, b=1, c=2)", "(a=0, c=2, *, b=1)"),
        ("(a, /)", "(renamed)"),
        ("(*args)", "(*sizes, dtype=None)"),
        ("needs --out ARGUMENT", "needs ARGUMENT"),
        ("", "(a)"),
    ],
)
def test_additions_pass(old, new):
    assert still_serves(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a, b=1)", "(a)"),
        ("(a, b=1)", "(a, b=2)"),
        ("(a, b=1)", "(a, b)"),
        ("(a, b=1)", "(a, *, b=1)"),
        ("(a, b=1)", "(a, c=0, b=1)"),
        ("(a)", "(renamed)"),
        ("(a)", "(a, /)"),
        ("(a)", "(a, *, b)"),
        ("(*, a=1)", "()"),
        ("(a, **options)", "(a)"),
        ("(*args)", "(first=0, *args)"),
        ("(a)", ""),
        ("needs ARGUMENT", "needs ARGUMENT ARGUMENT"),
        ("", "needs --out"),
        ("", "VALUE"),
        ("VALUE", ""),
    ],
)
def test_other_changes_fail(old, new):
    assert not still_serves(old, new)
