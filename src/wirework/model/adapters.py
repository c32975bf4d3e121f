"""Put a saved adapter on its base, with every one of its weights."""

import copy
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from wirework.errors import InputError, warn
from wirework.model.configs import text_config
from wirework.model.foreign import WRAPPER_NAMES
from wirework.model.mlx import from_mlx
from wirework.model.saved import ADAPTER, ADAPTER_WEIGHTS, MLX_WEIGHTS, Saved, first_line, read_stated, weight_files

_OPTIONAL = {"base_model", "model", "language_model", "default", "modules_to_save", "weight"}
"""What one tool writes in a weight's name, and another leaves out."""
_TOKEN_ROWS = re.compile(r"(embed_tokens|wte|embed_in|lm_head|embed_out)(\.token_adapter)?(\.base_layer)?$")


class Adapter:
    """A saved adapter's config and weights, which are checked as they are read."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.stated = read_stated(folder / ADAPTER)
        if not self.stated:
            raise InputError(f"{folder / ADAPTER} is cut off or damaged.")
        if self.stated.get("num_virtual_tokens") or self.stated.get("alora_invocation_tokens"):
            raise InputError(f"wirework reads adapters that change weights, such as LoRA, and {name} is not one.")
        files = weight_files(folder, ADAPTER_WEIGHTS)
        if not files:
            raise InputError(f"The adapter {name} has no weights: there is no {ADAPTER_WEIGHTS[0]}.")
        self.tensors = read_tensors(files)
        if not any(tensor.numel() for tensor in self.tensors.values()):
            raise InputError(
                f"The adapter {name} has no weights: {files[0].name} is empty. That happens when a sharded model "
                "(DeepSpeed ZeRO-3 or FSDP) is saved without gathering it. Save it again."
            )
        if files[0].name == MLX_WEIGHTS:
            self.stated, self.tensors = from_mlx(name, self.stated, self.tensors)

    def vocabulary(self, of_base: int) -> int:
        """Return the number of token rows that it was trained with."""
        for key, tensor in self.tensors.items():
            if tensor.ndim == 2 and _TOKEN_ROWS.search(plain_name(key)):
                return len(tensor)
        trained = self.stated.get("trainable_token_indices") or self.stated.get("token_indices") or []
        lists = trained.values() if isinstance(trained, Mapping) else [trained]
        return max([of_base, *(token + 1 for tokens in lists for token in tokens)])

    def adapt_config(self, config: Any) -> None:
        """Change the base's config to the shape that the adapter gives it."""
        config.vocab_size = self.vocabulary(config.vocab_size)
        if spans := self.stated.get("layer_replication"):
            if getattr(config, "layer_types", None):
                raise InputError(
                    f"The adapter {self.name} repeats layers, which peft cannot do for a model with layer_types. "
                    "Give the merged model instead."
                )
            config.num_hidden_layers = sum(end - start for start, end in spans)

    def put_on(self, module: Any, base: str) -> Any:
        """Return peft's wrapper around `module`, which is changed in place."""
        peft = import_peft()
        known = text_config(module.config).vocab_size
        try:
            with torch.random.fork_rng():  # new weights are drawn before they are loaded
                self._resize(module)
                config = peft.PeftConfig.from_peft_type(**copy.deepcopy(self.stated))
                config.inference_mode = True
                wrapper = peft.PeftModel(module, config)
            found = peft.set_peft_model_state_dict(wrapper, self.renamed(wrapper, base))
        except InputError:
            raise
        except (ValueError, RuntimeError, TypeError, KeyError, IndexError, OSError, ImportError) as error:
            raise self._misfit(base, " ".join(str(error).split())[:200]) from error
        if found.unexpected_keys:
            raise self._misfit(base, f"the model has no place for {found.unexpected_keys[0]}")
        wrapper.eval()
        self._require_new_rows(module, known, base)
        if self.is_untrained():
            warn(f"The adapter {self.name} changes nothing: its lora_B weights are all zero, as before training.")
        return wrapper

    def is_untrained(self) -> bool:
        """Return whether it holds only LoRA's matrices, with every B still at zero."""
        others = {key: tensor for key, tensor in self.tensors.items() if ".lora_A." not in key}
        return all(".lora_B." in key and not tensor.any() for key, tensor in others.items())

    def _resize(self, module: Any) -> None:
        """Give the module the adapter's vocabulary. New rows start as NaN, so that one which is not filled shows."""
        known = text_config(module.config).vocab_size
        size = self.vocabulary(known)
        if size != known:
            module.resize_token_embeddings(size, mean_resizing=False)
            for table in (module.get_input_embeddings(), module.get_output_embeddings()):
                table.weight.data[known:] = torch.nan

    def _require_new_rows(self, module: Any, known: int, base: str) -> None:
        size = text_config(module.config).vocab_size
        if size <= known:
            return
        head = module.get_output_embeddings()
        with torch.no_grad():
            vectors = module.get_input_embeddings()(torch.arange(known, size, device=module.device))
            if not head(vectors[:1]).isfinite().all() or not vectors.isfinite().all():
                raise InputError(
                    f"The adapter {self.name} was trained with {size:,} tokens and {base} has {known:,}, but the new "
                    "rows of its embedding or unembedding were not all saved. Save the resized model, and give "
                    f"that {how_to_give_base(self.name)}."
                )
            for weight in module.parameters():
                if weight.ndim == 2 and len(weight) == size:  # rows that the adapter stands in for
                    weight[known:].nan_to_num_(0.0)

    def renamed(self, wrapper: Any, base: str) -> dict[str, Tensor]:
        """Return the saved weights by the names that peft looks for. It would pass over any other in silence."""
        wanted = import_peft().get_peft_model_state_dict(wrapper, save_embedding_layers=False)
        places = {plain_name(key): key for key in (*wrapper.state_dict(), *wanted)}
        renamed = {places.get(plain_name(key), key): tensor for key, tensor in self.tensors.items()}
        if missing := [key for key in wanted if key not in renamed]:
            raise self._misfit(base, f"it lacks {len(missing)} of the {len(wanted)} weights it needs, as {missing[0]}")
        return renamed

    def _misfit(self, base: str, cause: str) -> InputError:
        return InputError(
            f"The adapter {self.name} does not fit {base}: {cause.rstrip('.')}. If it was trained on another model, "
            f"give that {how_to_give_base(self.name)}."
        )


def warn_of_other_base(saved: Saved) -> None:
    """Warn if the base given is not the one that the adapter names. It fits any model of that shape in silence."""
    if saved.base is None or not saved.needs_base:
        return
    stated = replace(saved, base=None).base_name
    if stated and Path(stated).is_dir() and Path(stated).resolve() != Path(saved.base).resolve():
        warn(f"The adapter names {stated} as its base, and is measured on {saved.base}.")


def merge(wrapper: Any) -> Any:
    """Return a plain model with the adapter added into its weights, all of them trainable."""
    module = wrapper.get_base_model()
    tables = [module.get_input_embeddings(), module.get_output_embeddings()]
    for layer in module.modules():
        if hasattr(layer, "get_base_layer"):  # tied or repeated layers share a weight, but not its adapter
            inner = layer.get_base_layer()
            inner.weight = nn.Parameter(inner.weight.detach().clone())
    module = wrapper.merge_and_unload()
    if module.config.tie_word_embeddings and any(type(table).__module__.startswith("peft") for table in tables):
        embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
        if torch.equal(embedding.weight, head.weight):
            head.weight = embedding.weight
        else:
            module.config.tie_word_embeddings = False
    vars(module).pop("peft_config", None)
    return module.requires_grad_(True)


def read_tensors(files: list[Path]) -> dict[str, Tensor]:
    """Map the files' tensors, which cost nothing until they are read. No pickled code is run."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            if path.suffix == ".bin":
                tensors |= torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
            else:
                with safe_open(path, "pt") as file:
                    tensors |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (SafetensorError, OSError, RuntimeError, EOFError, TypeError, pickle.UnpicklingError) as error:
            raise InputError(f"{path} is cut off, damaged or not a file of weights ({first_line(error)}).") from error
    return tensors


def how_to_give_base(adapter: str) -> str:
    in_file = f"as base_model_name_or_path in {adapter}/{ADAPTER}"
    return f"with --base in a command, with `base` in Python, or, where a config names the adapter, {in_file}"


def import_peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise InputError("LoRA needs peft. Install it with: pip install 'wirework[lora]'") from error
    return peft


def plain_name(key: str) -> str:
    """Return a weight's name, the same whichever tool saved it."""
    return ".".join(part for part in key.split(".") if part not in WRAPPER_NAMES and part not in _OPTIONAL)
