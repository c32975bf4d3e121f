"""Everything public is documented, and every example in a docstring runs."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from monitored import model_for, trainer_for
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, PrinterCallback

import wirework as ww

SOURCE = Path(ww.__file__).parent


def public_objects():
    """Return the functions and classes of `wirework.__all__`, and the public methods that those classes define."""
    found = {}
    for name in ww.__all__:
        found[name] = getattr(ww, name)
        if not inspect.isclass(found[name]):
            continue
        for method_name, method in inspect.getmembers(found[name], inspect.isroutine):
            is_ours = (getattr(method, "__module__", None) or "").startswith("wirework.")
            if is_ours and not method_name.startswith("_") and not is_trainer_hook(found[name], method_name):
                found[f"{name}.{method_name}"] = method
    return found


def is_trainer_hook(owner, name):
    """Return whether the method overrides a callback of `transformers`, which the Trainer calls and users do not."""
    return any(base.__module__.startswith("transformers.") and name in vars(base) for base in owner.__mro__)


def modules_with_examples():
    files = [file for file in sorted(SOURCE.rglob("*.py")) if ">>> " in file.read_text(encoding="utf-8")]
    names = [".".join(file.relative_to(SOURCE.parent).with_suffix("").parts) for file in files]
    return [name.removesuffix(".__init__") for name in names]


def section(documented, title):
    """Return the indented lines under a title such as `Args:` in the object's own docstring."""
    match = re.search(rf"^{title}:\n((?: .*\n|\n)*)", inspect.cleandoc(documented.__doc__ or "") + "\n", re.MULTILINE)
    return match[1] if match else ""


def parameters_of(documented):
    if inspect.isclass(documented) and issubclass(documented, BaseException):
        return []
    return [name for name in inspect.signature(documented).parameters if name != "self"]


def returns_something(documented):
    return not inspect.isclass(documented) and inspect.signature(documented).return_annotation not in (None, "None")


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_arguments_and_result_and_has_an_example(name):
    documented = PUBLIC[name]
    assert ">>> " in section(documented, "Example")
    described = re.findall(r"^    \*{0,2}(\w+):", section(documented, "Args"), re.MULTILINE)
    assert sorted(described) == sorted(parameters_of(documented))
    assert bool(section(documented, "Returns").strip()) == returns_something(documented)


@pytest.fixture(scope="module")
def adapter(tiny_folder, tmp_path_factory):
    """A random adapter, which harms the tiny model."""
    torch.manual_seed(0)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=32, fan_in_fan_out=True)
    folder = tmp_path_factory.mktemp("adapter")
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_folder), config).save_pretrained(folder)
    return str(folder)


def test_no_example_is_skipped():
    assert not [file.name for file in SOURCE.rglob("*.py") if "+SKIP" in file.read_text(encoding="utf-8")]


@pytest.mark.parametrize("module", modules_with_examples())
def test_the_examples_in_docstrings_run(module, tiny_folder, adapter, tmp_path, monkeypatch):
    """Each docstring runs in an empty folder, and may use no names but `ww`, `model`, `adapter` and `trainer`."""
    docstrings = doctest.DocTestFinder().find(import_module(module), globs={"ww": ww, "model": str(tiny_folder)})
    with_examples = [docstring for docstring in docstrings if docstring.examples]
    assert with_examples
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    for docstring in with_examples:
        folder = tmp_path / docstring.name
        folder.mkdir()
        monkeypatch.chdir(folder)
        if "trainer" in "".join(example.source for example in docstring.examples):
            docstring.globs["trainer"] = trainer_for(model_for(), folder, max_steps=2, logging_strategy="no")
            docstring.globs["trainer"].remove_callback(PrinterCallback)
        docstring.globs["adapter"] = adapter
        runner.run(docstring, out=failures.append)
    assert not failures, "".join(failures)
