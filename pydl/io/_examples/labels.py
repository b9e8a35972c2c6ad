"""The labels in a cell. Several are split where that is certain, and otherwise refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Any

from pydl.errors import FileFormatError
from pydl.io._examples.layout import FORMULA, shown

LABEL_PREFIX = "__(?i:label)__"  # A pattern.
PREFIX, QUOTED = re.compile(LABEL_PREFIX), r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
PLAIN = re.compile(r"(?:__label__)?([0-9A-Za-z.:-]+)")  # Nearly every label, of which a set may have a million.
# As Python, NumPy and JSON write a list. A word in brackets, such as [Bug], is one label.
LIST = re.compile(rf"[\[({{]\s*((?:{QUOTED})[\s,]*)+[\])}}]|\[[\d\s]*\]|\[[^\[\],]*(,[^\[\],]*)+\]")
ITEM, ESCAPE = re.compile(rf"{QUOTED}|[^\s,][^,]*"), re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)")
SEPARATOR, WEAK_SEPARATOR = re.compile(r" ?[,;|\u3001\uff0c] ?"), re.compile(" ?[/+&] ?| ")


def _unescaped(escape: re.Match[str]) -> str:
    return escape[1] or bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")


def label_key(label: object) -> str:
    """The same for labels that differ only as typing and spreadsheets make them: `True`, `TRUE` and `true.`."""
    return re.sub(r"^0+(?=\d+$)|(?<=\d)\.0+$|(?<=\w)\.$", "", unicodedata.normalize("NFKC", str(label)).casefold())


class Labels:
    """`split` gives the distinct labels in a cell or a tuple, with their accents and spaces spelled one way."""

    def __init__(self, separator: str | None, known: Collection[str], match: str | None) -> None:
        self._separator, self._known, self._listed = separator, known, set[str]()
        self._spellings = cache(lambda: {label_key(label): label for label in sorted(known) if match != "exact"})
        self.split = lru_cache(1 << 16)(self._split)

    def _split(self, cell: Any) -> tuple[str, ...]:
        if not (self._separator or self._known) and isinstance(cell, str) and (plain := PLAIN.fullmatch(cell)):
            return (plain[1],)
        splits = self._separator != "none" and cell not in self._known
        if splits and isinstance(cell, str) and LIST.fullmatch(cell):
            items = ITEM.findall(cell[1:-1]) if re.search("[,'\"]", cell) else cell[1:-1].split()
            cell = tuple(ESCAPE.sub(_unescaped, item[1:-1]) if item[0] in "'\"" else item for item in items)
        # `pydl predict --csv` puts an apostrophe before what could be a formula.
        parts = [*cell] if isinstance(cell, tuple) else [cell[cell[:1] == "'" and bool(FORMULA.match(cell, 1)) :]]
        if any(PREFIX.match(part) for part in parts):
            parts = [name.strip().rstrip(",;|" * splits) for part in parts for name in PREFIX.split(part)]
        if self._separator and splits:
            parts = [name for part in parts for name in part.split(self._separator)]
        names = (name for part in parts if (name := " ".join(unicodedata.normalize("NFC", part).split())))
        if self._known:
            names = (name if name in self._known else self._spellings().get(label_key(name), name) for name in names)
        labels = dict.fromkeys(names)
        self._listed.update(labels if isinstance(cell, tuple) else ())
        return tuple(labels)

    def share_known(self, cells: Sequence[Any]) -> float:
        found = (self.split(cell) for cell in cells if self._known and isinstance(cell, str))
        return sum(any(label in self._known for label in labels) for labels in found) / max(len(cells), 1)

    def refuse_joined(self, places: dict[str, str]) -> None:
        """A name may be "Food, drink" if no other label shares a part of it, or by chance be made of two others."""
        labels = {*places, *self._known}
        counts = Counter(part for label in labels for part in set(SEPARATOR.split(label)))
        shared = {part for part, count in counts.items() if count > 1}
        doubtful = [label for label in places if label not in self._known and label not in self._listed]
        cut = {label: each for label in doubtful if len(each := SEPARATOR.split(label)) > 1}
        joined = [label for label, each in cut.items() if ", ".join(each) != label or not shared.isdisjoint(each)]
        made = [label for label in doubtful if len(each := WEAK_SEPARATOR.split(label)) > 1 and labels >= set(each)]
        for label in joined + made * (4 * len(made) > len(labels)) if self._separator is None else ():
            mark = (SEPARATOR.findall(label) or WEAK_SEPARATOR.findall(label))[0].strip() or " "
            advice = f"Say --label-separator {mark!r} to split it, or --label-separator none to keep it whole"
            raise FileFormatError(f"{places[label]}: {shown([label])} may be one label or several. {advice}.")
