from typing import Any

from typer import Exit

import wirework
from wirework.cli.flags import with_options
from wirework.cli.shared import AsJson, ModelName, show


@with_options("graph", "base", "tokenizer", "family", "seed", "device", "dtype")
def check(model: ModelName, as_json: AsJson = False, **options: Any) -> None:
    """Test that wirework reads a model exactly. Exits 1 if it does not."""
    result = wirework.check(model, **options)
    show(result, as_json)
    if not result.passed:
        raise Exit(1)
