"""CPU tensors that claim to be on an accelerator, and are held to its rules. The tests use it too.

It sees calls made from Python, so a fault inside a backward pass goes unseen.
"""

import os
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from safetensors import safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST = torch.device("cpu")
FREE_BYTES = 4 * 10**9
MIXES = {"copy_", "type_as", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}
INDEXES = {"__getitem__", "__setitem__"}
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "equal", "bincount"}


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def placed(tensor, place):
    if place.type == "mps" and tensor.dtype == torch.float64:
        raise TypeError("MPS has no float64")
    tensor.untyped_storage().place = place
    return tensor


def as_place(name):
    place = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    return place if place.type in ("cpu", "meta") else torch.device(place.type, place.index or 0)


class Simulator(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()  # of `waits` for the device, and of `uploads` to it

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        stays_meta = any(one.is_meta for one in tensors) and (name == "to" or kwargs.get("device") is None)
        if stays_meta or name in ("device", "_parse_to", "backward"):
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "grad":
            return tuple(
                g if g is None else placed(g, place_of(x))
                for g, x in zip(function(*args, **kwargs), args[1], strict=True)
            )
        if name.startswith("_foreach_"):  # torch sorts these lists by device where the simulator cannot see
            results = function(*args, **kwargs)
            return results and [placed(new, place_of(old)) for new, old in zip(results, args[0], strict=True)]
        places = {place_of(one) for one in tensors if one.ndim or place_of(one) != HOST}
        if name in INDEXES:  # indices may be on the host
            places -= {HOST} if place_of(args[0]) != HOST else set()
            places |= {place_of(args[0])}
        if len(places) > 1 and name not in MIXES:
            raise RuntimeError(f"{name}: expected all tensors to be on one device, but found {places}")
        place = place_of(args[0]) if name in MIXES else next(iter(places), HOST)
        if place != HOST and name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a tensor on {place} to numpy")
        masks = name in INDEXES and any(one.dtype == torch.bool and place_of(one) != HOST for one in tensors[1:])
        self.counts["waits"] += place != HOST and (name in WAITS or masks)
        if kwargs.get("device") is not None and (place := as_place(kwargs["device"])).type != "meta":
            kwargs["device"] = HOST
        if place != HOST and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a generator on {place}")
        result = function(*args, **kwargs)
        given = {one.untyped_storage() for one in tensors}
        for one in tree_leaves(result):
            if isinstance(one, Tensor) and one.untyped_storage() not in given:
                placed(one, place)
        return result

    def _attribute(self, getter, tensor):
        name, place = getter.__self__.__name__, place_of(tensor)
        if name in ("device", "is_cpu", "is_cuda", "is_mps"):
            return place if name == "device" else name == f"is_{place.type}"
        value = getter(tensor)
        return placed(value, place) if name == "grad" and value is not None else value

    def _moved(self, name, tensor, *args, **kwargs):
        here, like = place_of(tensor), args[0] if args else None
        if isinstance(like, Tensor):
            place, dtype = place_of(like), like.dtype
        elif name == "to":
            named = [one for one in (*args, kwargs.get("device")) if type(one) in (str, int, torch.device)]
            dtype = next((one for one in args if isinstance(one, torch.dtype)), kwargs.get("dtype"))
            place = as_place(named[0]) if named else here
        else:
            place, dtype = as_place(name), None
        if place.type == "meta":
            return tensor.to(place, dtype)
        self.counts["waits" if place == HOST else "uploads"] += place != here
        return placed(tensor.to(dtype or tensor.dtype, copy=place != here or kwargs.get("copy", False)), place)


def opened_on_host(file, framework, **_):
    """safetensors would read into a real device's memory."""
    return safe_open(file, framework)


@contextmanager
def simulated():
    """Within the block, `cuda:N` and `mps` are devices."""
    with (
        patch.multiple(
            torch.cuda,
            mem_get_info=lambda _: (FREE_BYTES, FREE_BYTES),
            memory_reserved=lambda _: 0,
            memory_allocated=lambda _: 0,
            set_device=lambda _: None,
            get_rng_state=lambda _: None,
            set_rng_state=lambda *_: None,
        ),
        patch.multiple(torch.mps, get_rng_state=lambda _: None, set_rng_state=lambda *_: None),
        patch.object(torch, "Event"),
        patch("transformers.modeling_utils.safe_open", opened_on_host),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # the simulator does not see other threads
        Simulator() as simulator,
    ):
        yield simulator
