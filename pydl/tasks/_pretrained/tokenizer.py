"""A model's tokenizer.json, run by `tokenizers`, before or after the change of interface in its version 1.0."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from pydl._extras import import_extra
from pydl.errors import FileFormatError
from pydl.tasks._lm.corpus import storable
from pydl.tasks._text.texts import Ragged


def _is_the_librarys(error: BaseException) -> bool:
    """Before 1.0 it raises nothing more exact than Exception, and a panic in its Rust is not even that."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


class Tokenizer:
    """It never pads. A text is cut short at `limit` tokens, counting the special ones. The network has `size` ids."""

    def __init__(self, source: str, limit: int | None = None, lowers: bool = False, size: int = 1 << 31) -> None:
        library = import_extra("tokenizers", "pretrained", "A pretrained model")
        self.source, self.limit, self.lowers, self._size = source, limit, lowers, size
        try:
            tokenizer = library.Tokenizer.from_str(source)
            if hasattr(tokenizer, "compile"):
                tokenizer.padding, tokenizer.truncation = None, library.Truncation(limit) if limit else None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
                if limit:
                    tokenizer.enable_truncation(limit)
            marks = tokenizer.encode("", add_special_tokens=True).ids
        except BaseException as error:
            if not _is_the_librarys(error):
                raise
            raise ValueError(f"tokenizers {library.__version__} cannot read its tokenizer.json: {error}") from None
        self._tokenizer: Any = tokenizer
        if limit and len(marks) >= limit:
            raise ValueError(f"a limit of {limit} tokens leaves no room for a text")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.source, self.limit, self.lowers, self._size)

    def contents(self) -> dict[str, Any]:
        source = np.frombuffer(self.source.encode(), np.uint8)
        return {"tokenizer": source, "max_tokens": self.limit, "lower_case": self.lowers}

    def _call(self, method: str, value: object, **options: bool) -> Any:
        try:
            return getattr(self._tokenizer, method)(value, **options)
        except BaseException as error:
            if not _is_the_librarys(error):
                raise
            raise FileFormatError(f"The model's tokenizer.json is damaged, and cannot {method}: {error}") from None

    def encode(self, text: str, marked: bool = True) -> list[int]:
        """`marked` adds the special tokens that the model expects around a text."""
        text = storable(text.lower() if self.lowers else text)
        ids: list[int] = self._call("encode", text, add_special_tokens=marked).ids
        if ids and max(ids) >= self._size:
            raise FileFormatError(
                f"The model's tokenizer.json gives the token {max(ids)}, but its weights have only {self._size}."
            )
        return ids

    def encode_each(self, texts: Iterable[str]) -> Ragged:
        """One at a time: a batch would start a second pool of threads, which does not survive a fork."""
        rows = [self.encode(text) for text in texts]
        return Ragged.between(np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)]))

    def decode(self, ids: list[int]) -> str:
        text: str = self._call("decode", ids, skip_special_tokens=False)
        return text
