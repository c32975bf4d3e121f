"""Keep one share of the whole change (WiSE-FT; Wortsman et al. 2022). The strength is that share."""

from wirework.mending.bench import Bench

NAME = "scaling"


def search(bench: Bench) -> None:
    bench.halve(NAME, bench.change.scale)
