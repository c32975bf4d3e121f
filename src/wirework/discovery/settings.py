"""Every setting of every pruning method, declared once. A method takes those that its function names.

This file imports nothing heavy, so that `wirework --help` is instant.
"""

from typing import Annotated, Literal, TypedDict, get_args

from wirework.inputs.declared import Setting

MethodName = Literal["eap", "eap-ig", "refine", "acdc", "edge-pruning", "discogp", "scrubbing", "top-token"] | str
METHOD_NAMES = get_args(get_args(MethodName)[0])
RankName = Literal["magnitude", "signed"] | str


class MethodSettings(TypedDict, total=False):
    edges: Annotated[int | None, Setting("Keep this many edges.", int, positive=True)]
    faithfulness: Annotated[float | None, Setting("Keep the fewest edges that reach this.", float, positive=True)]
    rank: Annotated[RankName | None, Setting("Keep edges by magnitude (the default) or by signed score.")]
    greedy: Annotated[bool | None, Setting("Grow the circuit back from the logits.", bool)]
    steps: Annotated[int | None, Setting("Steps of eap-ig (5), refine (96) or other masks (300).", int, positive=True)]
    threshold: Annotated[float | None, Setting("acdc: the rise in loss that keeps an edge.", float, positive=True)]
    one_at_a_time: Annotated[bool | None, Setting("acdc: try no blocks.", bool)]
    sparsity: Annotated[float | None, Setting("discogp: the peak weight of the sparsity loss.", float)]
    completeness: Annotated[float | None, Setting("discogp: the weight of the complement's loss (1).", float)]
    mask_weights: Annotated[bool | None, Setting("discogp: mask weights too.", bool)]
    agree_on: Annotated[str | None, Setting("scrubbing: the column that rows agree on (answer).")]
    ablation: Annotated[str | None, Setting("top-token: what a cut edge carries: zero, mean or interchange (zero).")]
    retries: Annotated[
        int | None, Setting("top-token: how many failed cuts are scored and tried again (2).", int, least=0)
    ]
