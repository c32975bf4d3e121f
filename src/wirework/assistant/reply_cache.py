"""A saved model's replies, kept as they are written, so that a stopped run goes on and no job asks what another has."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub

from wirework.inputs.probe import short_hash
from wirework.model.language_model import LanguageModel

FORMAT = 1


@dataclass
class ReplyCache:
    """With no files, nothing is kept. A file that cannot be read or written only means that a reply is written again.

    Attributes:
        own: A file in the run's folder.
        shared: A file that other runs read too. Replies to the user's own prompts never go there.
    """

    own: Path | None = None
    shared: Path | None = None

    @classmethod
    def of(cls, model: LanguageModel, stamp: str, folder: Path) -> "ReplyCache":
        """Return the cache of a saved model, whose files are named for all that decides its replies."""
        machine = model.dtype, model.device.type, version("torch"), version("transformers")
        name = f"replies-{FORMAT}-{short_hash((stamp, machine))}.jsonl"
        return cls(folder / name, Path(huggingface_hub.constants.HF_ASSETS_CACHE, "wirework", name))

    def get(self, key: str) -> tuple[Any, ...] | None:
        return self._held.get(key)

    def put(self, key: str, reply: tuple[Any, ...], is_private: bool) -> None:
        path = self.own if is_private else self.shared or self.own
        if path is None:
            return
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)  # a fine-tune may repeat what it was trained on
            with path.open("a", encoding="utf-8") as file:  # one short write, which another run's does not split
                file.write(f"\n{json.dumps([key, reply])}")

    @cached_property
    def _held(self) -> dict[str, tuple[Any, ...]]:
        held = {}
        for path in filter(None, (self.shared, self.own)):
            with suppress(OSError):
                for line in path.read_bytes().splitlines():
                    with suppress(ValueError, TypeError):  # a kill may have cut it short
                        key, reply = json.loads(line)
                        held[key] = tuple(reply)
        return held
