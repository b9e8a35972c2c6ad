"""The older path to `pydl.hub`."""

from pydl.hub import load_state_dict_from_url as load_url

__all__ = ["load_url"]
