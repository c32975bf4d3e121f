"""The tokenizer that a saved model was trained with, and how it differs from its base's."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers

from wirework.errors import InputError, option
from wirework.model.saved import Saved, explained, read_stated
from wirework.model.steps import step_in
from wirework.text import listed

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model", "tekken.json")
_TEMPLATE = "chat_template.jinja"
_SETTINGS = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(_TEMPLATE, "additional_chat_templates/*.jinja"),
)
_SAMPLE = "Mary's café sold 1,234.5 pies  today.\n\n\tdef f(x): return x  # 你好"


class NoTokenizerError(InputError):
    """No tokenizer was saved, as opposed to one that cannot be read."""


def saved_tokenizer(saved: Saved, inherit: bool = True) -> Any:
    """Return a model's own tokenizer, or else the one in its run's folder, or with `inherit` its base's."""
    if saved.tokenizer:
        return saved_tokenizer(Saved(saved.tokenizer))
    location = saved.location(weights=False)
    folder = Path(location)
    if not folder.is_dir() or _has_vocabulary(folder):
        return _read(saved.name, location)
    lender = _run_with_tokenizer(folder)
    if lender is None and inherit and saved.base_name and Path(saved.base_name).resolve() != folder.resolve():
        lender = saved.base_name
    if lender is None:
        if (folder / "tokenizer_config.json").exists():  # some kinds need no vocabulary
            return _read(saved.name, location)
        raise NoTokenizerError(f"{saved.name} has no tokenizer. {how_to_give_tokenizer()}")
    return _with_files(saved.name, saved_tokenizer(Saved(lender)), tokenizer_files(folder))


def has_own_tokenizer(folder: Path) -> bool:
    """Return whether a folder, or the folder of the run that it is a checkpoint of, has a vocabulary."""
    return _has_vocabulary(folder) or _run_with_tokenizer(folder) is not None


def lacks_vocabulary(saved: Saved) -> bool:
    """Return whether a folder holds a tokenizer's settings, and no vocabulary to go with them."""
    folder = Path(saved.name)
    return not saved.tokenizer and (folder / "tokenizer_config.json").exists() and not _has_vocabulary(folder)


def tokenizer_files(folder: Path) -> dict[str, Path]:
    """Return a folder's files that set special tokens or templates, by their names in it."""
    found = (path for pattern in _SETTINGS for path in sorted(folder.glob(pattern)))
    return {path.relative_to(folder).as_posix(): path for path in found}


def added_tokens(vocabulary: Mapping[str, int], before: Mapping[str, int]) -> list[str]:
    """Return the tokens that an earlier vocabulary lacks, in the order of their numbers."""
    return sorted(vocabulary.keys() - before.keys(), key=vocabulary.__getitem__)


def differences(tokenizer: Any, other: Any) -> list[str]:
    """Describe each way in which `tokenizer` would give a model other tokens than `other` would."""
    own, before = tokenizer.get_vocab(), other.get_vocab()
    found = []
    if not before.items() <= own.items():
        found.append("another vocabulary")
    elif added := added_tokens(own, before):
        found.append(f"added tokens ({len(added):,}, from {added[0]!r})")
    elif tokenizer.encode(_SAMPLE, add_special_tokens=False) != other.encode(_SAMPLE, add_special_tokens=False):
        found.append("another way of splitting text")
    if (tokenizer.bos_token, tokenizer.eos_token) != (other.bos_token, other.eos_token):
        found.append("another start or end token")
    if tokenizer.chat_template != other.chat_template:
        which = "another" if tokenizer.chat_template else "no"
        found.append(f"{which} chat template")
    return found


def tokenizer_notes(saved: Saved, tokenizer: Any, base: Saved) -> list[str]:
    """Return a note if a fine-tune's tokenizer is not its base's."""
    with suppress(InputError):  # a base need not have one
        if found := differences(tokenizer, saved_tokenizer(base)):
            return [f"{saved.name} is read with its own tokenizer. Unlike {base.name}, it has {listed(found)}."]
    return []


def how_to_give_tokenizer() -> str:
    return f"Save one beside the model, or name one with {option('tokenizer')}."


def _run_with_tokenizer(folder: Path) -> str | None:
    own = folder.resolve()
    return str(own.parent) if step_in(own.name) is not None and _has_vocabulary(own.parent) else None


def _with_files(name: str, tokenizer: Any, files: Mapping[str, Path]) -> Any:
    """Return a borrowed tokenizer with the special tokens and templates that a model saved without a vocabulary."""
    if not files:
        return tokenizer
    with explained(name), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder)
        lent = read_stated(folder / "tokenizer_config.json")
        for place, path in files.items():
            (folder / place).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / place)
        own = json.loads((folder / "tokenizer_config.json").read_bytes())
        (folder / "tokenizer_config.json").write_text(json.dumps(lent | own), encoding="utf-8")
        if "chat_template" in own and _TEMPLATE not in files:  # the borrowed file would come first
            (folder / _TEMPLATE).unlink(missing_ok=True)
        return _read(name, scratch)


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / name).exists() for name in _VOCABULARIES)


def _read(name: str, location: str) -> Any:
    with explained(name):
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        except (ValueError, TypeError, KeyError, AttributeError, ImportError) as error:
            cause = " ".join(str(error).split())[:120]
            raise InputError(
                f"{name} has no tokenizer that can be read ({cause}). {how_to_give_tokenizer()}"
            ) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what a config alone gives
        raise NoTokenizerError(f"{name} has no tokenizer. {how_to_give_tokenizer()}")
    return tokenizer
