"""Second names for keyword arguments, of compiled functions and of those written in Python."""

import contextlib

import pytest

import pydl

X = pydl.tensor([[1.0, 5.0], [3.0, 2.0]])
SETTINGS = [contextlib.nullcontext, pydl.profile]


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_second_name_means_the_usual_one(setting):
    with setting():
        assert pydl.cat([X, X], axis=1).shape == pydl.cat(tensors=[X, X], dim=1).shape == (2, 4)
        assert X.sum(keepdims=True, axis=1).tolist() == X.sum(dim=1, keepdims=True).tolist() == [[6], [5]]
        assert X.max(keepdims=True, axis=0).values.tolist() == [[3, 5]]
        assert [part.tolist() for part in X.split(axis=1, split_size=1)] == [[[1], [3]], [[5], [2]]]
    assert X.sum(axis=0).tolist() == [4, 7]


@pytest.mark.parametrize("name", ["sum", "unbind", "max"])
def test_both_names_at_once_are_refused(name):
    with pytest.raises(pydl.errors.DTypeError, match=f"{name}: two of axis, dim name the same argument"):
        getattr(X, name)(axis=0, dim=0)
    with pytest.raises(TypeError, match="multiple values"):
        getattr(X, name)(0, axis=0)


def test_a_profile_has_the_same_rows_for_either_name():
    with pydl.profile() as usual:
        X.sum(dim=0)
    with pydl.profile() as second:
        X.sum(axis=0)
    assert second["sum"].children.keys() == usual["sum"].children.keys()


def test_another_functions_second_name_is_refused():
    with pytest.raises(TypeError, match="split_size"):
        X.chunk(split_size=1, chunks=1)
