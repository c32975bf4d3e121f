"""The flags that choose how edges are scored, for the commands that measure training."""

from typing import Annotated

from typer import Option

Method = Annotated[
    str | None, Option(help="How edges are scored: eap-ig or eap.  [default: eap-ig, or what the folder began with]")
]
Steps = Annotated[int | None, Option(help="The steps of eap-ig, not of training.  [default: 2]")]
