"""What the caller gave a trainer. Against a checkpoint's record of that, it shows what the caller has changed since."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydl._core.tensor import Tensor
from pydl._inspect.settings import CODE, differing_words, settings_of
from pydl._nested import digest, merged
from pydl.errors import TrainingError
from pydl.train._state import RunState
from pydl.utils.data._feed import Feed

Facts = dict[str, str]

TITLES = {"train": "training set", "valid": "validation set"}
STEP_OPTIONS = (
    "gradient_accumulation gradient_clipping gradient_tolerance weight_l1 weight_l2 hidden_l1 hidden_l2 weight_bound "
    "weight_averaging best_by smaller_is_better"
)


def describe_sets(feeds: Mapping[str, Feed]) -> Facts:
    names = [name for name in TITLES if name in feeds]
    facts = {f"{TITLES[name]}'s {key}": fact for name in names for key, fact in feeds[name].describe().items()}
    return facts | ({"kind of training set": feeds["train"].kind} if "train" in feeds else {})


def first_difference(saved: Mapping[str, Any], current: Mapping[str, Any], title: str = "{}") -> str | None:
    for name, fact in current.items():
        if (old := saved.get(name, fact)) != fact:
            if name.endswith(CODE):
                old, fact = differing_words(old, fact), differing_words(fact, old)
            return f"the {title.format(name)}: {old} there, {fact} here"
    return None


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    """With the rate that a schedule starts from."""
    return group | {"lr": float(group.get("initial_lr", group["lr"]))} if "lr" in group else group


class Experiment:
    def __init__(self, state: RunState, loss: Callable[..., Any]) -> None:
        self._state, self._model, self._loss = state, state.learner.model, loss
        self.origin = ""  # A digest of the weights that `load_params` last gave.
        self._options = {name: str(getattr(state.config, name)) for name in STEP_OPTIONS.split()}
        self._identity: Facts = {}
        self._settings: Facts = {}
        self._groups: list[dict[str, Any]] = []

    def _describe_model(self) -> Facts:
        tensors = {name: each for name, each in self._model.state_dict().items() if isinstance(each, Tensor)}
        fixed = [name for name, each in self._model.named_parameters() if each in self._state.pipeline._fixed]
        return {
            **{f"model's `{name}`": f"{tuple(tensor.shape)} {tensor.dtype}" for name, tensor in tensors.items()},
            "model's number of tensors": str(len(tensors)),
            "model's layers": digest([list(tensors), [type(each).__name__ for each in self._model.modules()][1:]]),
            "optimizer": type(self._state.learner.optimizer).__name__,
            "fixed parameters": ", ".join(fixed) or "none",  # Moments are matched to the others by position.
        }

    def _describe_settings(self) -> Facts:
        """Of the layers and of the loss. A `fingerprint` of either takes the place of its settings and its code."""
        facts: Facts = {}
        seen: set[int] = set()
        wholes: dict[str, list[Any]] = {"model": [*self._model.named_modules()], "loss": [("", self._loss)]}
        for title, parts in wholes.items():
            if hasattr(whole := parts[0][1], "fingerprint"):
                facts[f"{title}'s fingerprint"] = str(whole.fingerprint)
                seen.update(id(part) for _, part in parts)
            for path, part in parts if self._state.config.checkpoint_dir else ():
                facts.update(settings_of(f"{title}.{path}".rstrip("."), part, seen))
        return {name: fact for name, fact in facts.items() if name != "model's class"}

    def note(self) -> None:
        """The first call comes before anything has been trained or loaded."""
        if not self._groups:
            self._groups, self._settings = [*map(_options_of, self._state.learner.groups())], self._describe_settings()

    def state_dict(self) -> dict[str, Any]:
        self.note()
        now = self._describe_settings()  # What changes as the run goes on, such as a counter, does not define it.
        self._settings = {name: fact for name, fact in self._settings.items() if now.get(name) == fact}
        given = {"groups": self._groups, "options": self._options}
        return {"identity": self._identity | self._settings, "given": given, "origin": self.origin}

    def require_same(self, feeds: dict[str, Feed], saved: Facts, folder: Path) -> None:
        """The first difference is the one reported, and a set's fingerprint may name the setting behind the others."""
        self._identity = describe_sets(feeds) | self._describe_model()
        if difference := first_difference(saved, self.state_dict()["identity"]):
            what = "loss" if difference.startswith("the loss") else "model or data"
            advice = ", or if the change is harmless, give the loss or the model an attribute `fingerprint`"
            advice = "Choose another folder" + ("" if first_difference(saved, self._identity) else advice)
            raise TrainingError(f"{folder}: it holds a run with a different {what} ({difference}). {advice}.")

    def apply_changes(self, given: dict[str, Any]) -> str | None:
        """Give the optimizer, which has just been loaded, what differs from then. Returns the first difference."""
        difference = first_difference(given["options"], self._options, "option `{}`")
        groups = self._state.learner.optimizer.param_groups
        for group, then, now in zip(groups, given["groups"], self._groups, strict=False):
            rate, base = group.get("lr"), _options_of(group).get("lr")
            group.update(merged(group, then, now))
            if then.get("lr", now.get("lr")) != now.get("lr"):  # A schedule goes on, from its new base.
                group["lr"] = now["lr"] * (float(rate or 0) / base if base else 1)
                group.update({"initial_lr": now["lr"]} if "initial_lr" in group else {})
            difference = difference or first_difference(then, now, "optimizer's `{}`")
        return difference
