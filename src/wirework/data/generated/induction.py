"""Induction (Olsson et al. 2022): after `... A B ... A`, say `B`."""

from random import Random

from wirework.data.example import Example

# After a space, each of these is one token in GPT-2.
WORDS = """apple river table window horse cloud paper stone chair bread forest engine pencil island mirror
candle bridge jacket coffee button ladder rabbit planet silver castle hammer flower doctor winter camera
pocket tiger circle butter valley rocket carpet finger lemon tower wheel sugar train glass piano shadow
ocean farmer blanket knife mountain orange soldier kitchen feather helmet desert wallet monkey thunder
cheese anchor pepper tunnel"""


def draw(random: Random) -> Example:
    # A word always comes before A: with no space in front, A would be another token.
    before = random.randint(1, 4)
    between = random.choice([2, 4, 6, 8])
    a, b, stranger, *others = random.sample(WORDS.split(), 3 + before + between)
    prompt, counterfactual = (" ".join([*others[:before], first, b, *others[before:], a]) for first in (a, stranger))
    columns = {"before": str(before), "between": str(between)}
    return Example(prompt, (b,), (random.choice(others[before:]),), counterfactual, columns=columns)
