"""Every use of a private name of `torch`, `transformers` or `peft`. When one of them changes, look here first."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")
"""Only CUDA has an exception of its own for this. The other allocators say it in a `RuntimeError`."""
WRAPPER_NAMES = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module", "module"}
"""What torch.compile, FSDP, activation checkpointing, Lightning and DDP put into a weight's name."""


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """Return the module's own table of parameters, in which any tensor may stand in for one."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def compiled_original(module: nn.Module) -> nn.Module | None:
    """Return the module inside torch.compile's wrapper, if this is one."""
    return getattr(module, "_orig_mod", None)


def trained_copies(module: nn.Module) -> nn.ModuleDict | None:
    """Return the copies, by adapter, that peft keeps of a module in `modules_to_save`.

    Its wrappers pass unknown attributes on to what they wrap, so `getattr` could find another module's.
    """
    copies = module._modules.get("modules_to_save")
    return copies if isinstance(copies, nn.ModuleDict) else None


@contextmanager
def without_pre_hooks(module: nn.Module) -> Iterator[None]:
    """Within the block, the module runs none of the pre-hooks that it had before."""
    hooks = module._forward_pre_hooks
    module._forward_pre_hooks = type(hooks)()
    try:
        yield
    finally:
        module._forward_pre_hooks = hooks


@contextmanager
def without_fsdp_hooks(module: Any) -> Iterator[None]:
    """Within the block, a module that FSDP2 has sharded does not gather its weights when it runs."""
    state, before = module._get_fsdp_state(), (module._forward_pre_hooks, module._forward_hooks)
    own = {state._pre_forward_hook_handle.id, state._post_forward_hook_handle.id}
    module._forward_pre_hooks, module._forward_hooks = (
        type(hooks)((key, hook) for key, hook in hooks.items() if key not in own) for hooks in before
    )
    try:
        yield
    finally:
        module._forward_pre_hooks, module._forward_hooks = before


def attention_kernel(config: Any) -> str:
    return config._attn_implementation


def supports_sdpa(module: Any) -> bool:
    return module._supports_sdpa


@contextmanager
def using_kernel(config: Any, kernel: str) -> Iterator[None]:
    """Within the block, the model attends with this kernel."""
    before, config._attn_implementation_internal = config._attn_implementation_internal, kernel
    try:
        yield
    finally:
        config._attn_implementation_internal = before


@contextmanager
def without_inference_kernels(module: Any) -> Iterator[None]:
    """Within the block, a model that has kernels from the hub runs those for training. Others may pass no gradient."""
    mode = getattr(module, "kernels_mode", None)
    layers = (one for layer in module.modules() for one in (layer, *vars(layer).get("_kernel_funcs", {}).values()))
    if mode is None or mode.TRAINING in mode or not any("_kernel_repo" in vars(one) for one in layers):
        yield
        return
    module.set_use_kernels(True, mode=mode.TRAINING)
    try:
        yield
    finally:
        module.set_use_kernels(True, mode=mode)


def kept_in_float32(module: Any) -> list[str]:
    """Return patterns for the names of the weights that this model keeps in float32 by design."""
    unlisted = r"\.gate\.wg\."  # Hunyuan's router
    return [*(module._keep_in_fp32_modules or ()), *(module._keep_in_fp32_modules_strict or ()), unlisted]


def cache_keyword(module: nn.Module) -> str:
    """Return the name under which the module takes its cached keys and values, which `transformers` has changed."""
    return "cache" if "cache" in inspect.signature(type(module).forward).parameters else "past_key_values"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(phrase in str(error) for phrase in _OUT_OF_MEMORY)


def has_onednn(dtype: torch.dtype) -> bool:
    """Return whether oneDNN has fast kernels for this precision on this CPU."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def in_onednn_order(weight: Tensor, rows: int) -> Tensor:
    """Return a copy of a weight (out, in) in the order in which oneDNN multiplies about this many rows by it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def onednn_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """Do what `nn.functional.linear` does, with no gradient. The weight may be in oneDNN's own order."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


REPACKS = "support_avx512bf16_for_cpu"
"""Where this is set, a 4-bit layer in eval mode repacks its weights for good, and no gradient passes it again."""


def is_repacked(module: nn.Module) -> bool:
    return getattr(getattr(getattr(module, "weight", None), "quant_state", None), "packing_format_for_cpu", False)


def train_on(arguments: Any, device: torch.device) -> None:
    """Keep a Trainer on this device. It would take the first card, and use DataParallel if there are several."""
    arguments._n_gpu = min(arguments.n_gpu, 1)
    if arguments.world_size == 1:
        arguments._setup_devices = device
        if device.type == "cuda":  # which is where accelerate puts the model, and whose random state is saved
            torch.cuda.set_device(device)


def filters_of(task: Any) -> list[Any]:
    """Return the pipelines by which a task of lm-evaluation-harness extracts an answer from a reply."""
    return task._filters


class TrainerSaving:
    """A base, to go before `Trainer`, that gives public names to the places where it saves and loads."""

    def around_checkpoint(self) -> AbstractContextManager[Any]:
        """Return a context for the saving of a whole checkpoint."""
        return nullcontext()

    def around_weights(self) -> AbstractContextManager[Any]:
        """Return a context for the saving of the model's weights."""
        return nullcontext()

    def load_weights(self, checkpoint: Path) -> None:
        self._load_from_checkpoint(str(checkpoint))  # type: ignore[attr-defined]

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with self.around_checkpoint():
            super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def _save(self, *args: Any, **kwargs: Any) -> None:
        with self.around_weights():
            super()._save(*args, **kwargs)  # type: ignore[misc]
