"""What the caller gave a trainer. Against a checkpoint's record of that, it shows what the caller has changed since."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._nested import digest, merged
from pydl._trace.settings import describe_experiment, first_difference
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
    facts = {f"{TITLES[name]}'s {key}": fact for name in names for key, fact in feeds[name].facts.items()}
    return facts | ({"kind of training set": feeds["train"].kind} if "train" in feeds else {})


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    """With the rate that a schedule starts from."""
    return group | {"lr": float(group.get("initial_lr", group["lr"]))} if "lr" in group else group


class Experiment:
    def __init__(self, state: RunState, loss: Callable[..., Any]) -> None:
        self._state, self._model, self._loss = state, state.learner.model, loss
        self.seen: list[str] = []  # Digests of the options, and of the loaded weights, of each stage of the run.
        self._options = {name: str(getattr(state.config, name)) for name in STEP_OPTIONS.split()}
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

    def note(self) -> None:
        """The first call comes before anything has been trained or loaded."""
        if not self._groups:
            self._groups = [*map(_options_of, self._state.learner.groups())]
            self._options["skip"] = str(self._state.feeds["train"].to_skip)
            self._settings = describe_experiment(self._model, self._loss) if self._state.config.checkpoint_dir else {}
            self.seen.append(digest([self._groups, self._options]))

    def _facts(self, feeds: dict[str, Feed]) -> Facts:
        """What changes as the run goes on, such as a counter, does not define it."""
        now = self._settings and describe_experiment(self._model, self._loss)
        self._settings = {name: fact for name, fact in self._settings.items() if now.get(name) == fact}
        return (describe_sets(feeds) if feeds["train"].length != 0 else {}) | self._describe_model() | self._settings

    def state_dict(self) -> dict[str, Any]:
        self.note()
        given = {"groups": self._groups, "options": self._options}
        return {"identity": self._facts(self._state.feeds), "given": given, "seen": [*dict.fromkeys(self.seen)]}

    def require_same(self, feeds: dict[str, Feed], saved: Facts, folder: Path) -> None:
        """The first difference is the one reported, and a set's fingerprint may name the setting behind the others."""
        if difference := first_difference(saved, self._facts(feeds)):
            what = "loss" if difference.startswith("the loss") else "model or data"
            advice = ", or if the change is harmless, give the loss or the model an attribute `fingerprint`"
            advice = "Choose another folder" + advice * bool(first_difference(saved, self._settings))
            raise TrainingError(f"{folder}: it holds a run with a different {what} ({difference}). {advice}.")

    def apply_changes(self, saved: dict[str, Any]) -> str | None:
        """Give the optimizer, which has just been loaded, what differs from then. Returns the first difference."""
        given, self.seen = saved["given"], [*self.seen, *(saved["seen"] or ())]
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
