from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import wirework
from wirework.cli.flags import given
from wirework.cli.shared import AsJson, OtherModel, show


def compare(
    first: Annotated[Path, Argument(help="A .circuit file, an eap-json file, or a .txt list of heads.")],
    second: Annotated[Path, Argument(help="Another. Precision and recall take it as the truth.")],
    top: Annotated[int | None, Option(help="The edges that overlap compares.  [default: 200]")] = None,
    model: OtherModel = None,
    as_json: AsJson = False,
) -> None:
    """Show how alike two circuits are."""
    show(wirework.compare(first, second, model=model, **given(top=top)), as_json)
