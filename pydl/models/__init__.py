"""Ready networks."""

from pydl.models._language_model import LanguageModel

__all__ = ["LanguageModel"]
