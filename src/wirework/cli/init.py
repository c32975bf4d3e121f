import json
from typing import Annotated

from typer import Argument

from wirework.cli.shared import AsJson, say


def init(
    preset: Annotated[str, Argument(help="Such as modular or quick. For a name that two jobs share: forget/paper.")],
    as_json: AsJson = False,
) -> None:
    """Print a preset's commented config, to save and edit."""
    from wirework.api.presets import preset_named

    file, namesakes = preset_named(preset)
    if len(namesakes) > 1:
        say(f"note: this is {file.parent.name}/{preset}. To choose, name one of {', '.join(namesakes)}.")
    text = file.read_text(encoding="utf-8")
    if as_json:
        print(json.dumps({"job": file.parent.name, "preset": file.stem, "config": text}))
    else:
        print(text.rstrip())
