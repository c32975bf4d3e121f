"""Greater-than (Hanna et al. 2023): end a span of years later than it began."""

from random import Random

from wirework.data.example import Example

NOUNS = """war dynasty siege voyage expedition occupation rivalry alliance reign feud famine revolt treaty
blockade journey conflict"""
# GPT-2 splits each of these years, and each century's year 01, into the century and two digits.
YEARS = [year for century in (12, 14, 16, 17) for year in range(century * 100 + 2, century * 100 + 99)]
YEARS = [year for year in YEARS if year not in (1280, 1440)]

_ENDINGS = tuple(f"{year:02}" for year in range(100))


def split_years(start: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the two-digit years after `start`, and the rest."""
    return _ENDINGS[start + 1 :], _ENDINGS[: start + 1]


def draw(random: Random) -> Example:
    noun = random.choice(NOUNS.split())
    century, start = divmod(random.choice(YEARS), 100)
    prompt, counterfactual = (
        f"The {noun} lasted from the year {century}{year:02} to the year {century}" for year in (start, 1)
    )
    columns = {"noun": noun, "century": f"{century}00s", "decade": f"{start // 10}0s"}
    return Example(prompt, *split_years(start), counterfactual, columns=columns)
