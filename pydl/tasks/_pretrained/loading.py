"""Opening a pretrained model. Its files are only ever read as data, whatever code they name."""

from typing import Any

from pydl.errors import FileFormatError
from pydl.io._container.schema import Count, require_type
from pydl.io._files import PathArgument
from pydl.models._transformers import POOLINGS, Decoder, Size
from pydl.tasks._pretrained.conversion import Config, architecture_of, network_of
from pydl.tasks._pretrained.decoder import PretrainedDecoder
from pydl.tasks._pretrained.encoder import PretrainedEncoder
from pydl.tasks._pretrained.files import CONFIG, TOKENIZER, Files
from pydl.tasks._pretrained.tokenizer import Tokenizer

TOKENIZER_ADVICE = "Save its fast tokenizer beside it, with `AutoTokenizer.from_pretrained(...).save_pretrained`"


def _pooling(config: Config) -> str:
    """Older versions have a flag for each way, such as pooling_mode_cls_token."""
    flags = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]]
    named = config.get("pooling_mode") or [flag.removesuffix("_token").removesuffix("_tokens") for flag in flags]
    pooling = " and ".join(map(str, named)) if isinstance(named, list) else str(named)
    if pooling not in POOLINGS:
        raise ValueError(f"its pooling is {pooling!r}, and pydl has only {', '.join(POOLINGS)}")
    return pooling


def _sentence_settings(files: Files, context: int) -> tuple[str, bool, int, bool]:
    """The pooling, whether vectors are normalised, the most tokens, and whether texts are put in lower case."""
    pooling, normalizes, own = "mean", False, Config()
    for module in files.json("modules.json", list[dict[str, Any]]) or ():
        match str(module.get("type")).rpartition(".")[2]:
            case "Transformer":
                own = files.json("sentence_bert_config.json") or {}
                if own.get("max_seq_length") is None:
                    own["max_seq_length"] = (files.json("tokenizer_config.json") or {}).get("model_max_length")
            case "Pooling":
                if (config := files.json(name := f"{module.get('path')}/{CONFIG}")) is None:
                    raise ValueError(f"it has no {name}, which its modules.json names")
                pooling = _pooling(config)
            case "Normalize":
                normalizes = True
            case other:
                raise ValueError(f"its modules.json has a {other}, and pydl has only Pooling and Normalize")
    require_type(limit := own.get("max_seq_length") or context, float, "max_seq_length")  # 1e30 means no limit.
    require_type(limit := int(min(context, limit)), Size, "max_seq_length")
    return pooling, normalizes, limit, bool(own.get("do_lower_case"))


def _special_tokens(files: Files, config: Config, vocabulary: int) -> tuple[int, list[int]]:
    """The one that starts a text, and those that end one."""
    config = config | {key: id for key, id in (files.json("generation_config.json") or {}).items() if id is not None}
    require_type(start := config.get("bos_token_id"), Count | None, "bos_token_id")
    require_type(end := config.get("eos_token_id"), Count | list[Count] | None, "eos_token_id")
    ends = [end] if isinstance(end, int) else end or []
    starts = [token for token in (start, *ends) if token is not None and token < vocabulary]
    if not starts:
        raise ValueError("neither its `bos_token_id` nor its `eos_token_id` is one of its tokens")
    return starts[0], ends


def load_pretrained(model: PathArgument, mmap: bool = False) -> PretrainedEncoder | PretrainedDecoder:
    """The weights come last, so that they are not downloaded for a model that is refused."""
    files = Files(model)
    config = files.json(CONFIG)
    try:
        shape = architecture_of(config)
        if shape.family == "bert":
            pooling, normalizes, limit, lowers = _sentence_settings(files, shape.context)
            tokenizer = Tokenizer(files.text(TOKENIZER, TOKENIZER_ADVICE), limit, lowers, shape.vocabulary)
        else:
            start, ends = _special_tokens(files, config, shape.vocabulary)
            tokenizer = Tokenizer(files.text(TOKENIZER, TOKENIZER_ADVICE), size=shape.vocabulary)
        network = network_of(config, shape, files.weights(mmap))
    except FileFormatError:
        raise
    except (ValueError, OverflowError) as error:
        raise FileFormatError(f"{files.name}: the model cannot be opened: {str(error).removesuffix('.')}.") from None
    if isinstance(network, Decoder):
        return PretrainedDecoder(network, tokenizer, start, ends)
    return PretrainedEncoder(network, tokenizer, pooling, normalizes)
