"""A program that follows the released manual keeps working, unless CHANGELOG.md upgrades it."""

import pytest

import pydl
from interface.listing import RELEASED, broken, interface, shown, still_serves

LISTED = RELEASED.read_text(encoding="utf-8")


def test_all_that_was_released_is_still_there():
    assert len(LISTED.splitlines()) > 1000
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


def test_only_what_the_manual_shows_is_promised():
    passages = [
        "`pydl.cat` and `Tree.huffman(counts)`, but not stack or --json",
        "```sh\npydl eval -k 1\n```\n`balanced`",
    ]
    promised = {"pydl.cat", "pydl.Tree", "pydl.Tree.huffman", "$ pydl eval", "$ pydl eval -k"}
    others = {"pydl.stack", "pydl.Tree.balanced", "pydl.Size.__add__", "$ pydl eval --json"}
    assert shown(dict.fromkeys(promised | others), passages).keys() == promised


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
