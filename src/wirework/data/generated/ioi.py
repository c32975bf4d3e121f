"""Indirect object identification (Wang et al. 2022): name the one who was mentioned only once."""

from random import Random

from wirework.data.example import Example

# After a space, each of these words is one token in GPT-2.
NAMES = """Aaron Adam Alice Amy Andrew Anna Brian Charles Daniel David Emily Emma Eric Frank George Hannah
Helen Henry Jack James Jane Jason John Julia Karen Kate Kevin Laura Linda Lisa Lucy Maria Mark Martin Mary
Michael Nancy Paul Peter Rachel Robert Ruth Ryan Sarah Simon Steven Susan Thomas Tom Victoria"""
PLACES = "store park school garden station office library market beach hospital"
THINGS = "drink book ring snack ball key letter ticket basket bottle"

TEMPLATES = {
    "when": "When {first} and {second} went to the {place}, {subject} gave a {thing} to",
    "after": "After {first} and {second} left the {place}, {subject} handed a {thing} to",
    "while": "While {first} and {second} were working at the {place}, {subject} passed a {thing} to",
    "then": "Then, {first} and {second} arrived at the {place}. {subject} gave a {thing} to",
    "once": "Once {first} and {second} found a {thing} at the {place}, {subject} decided to give it to",
    "friends": "Friends {first} and {second} met at the {place}. {subject} offered a {thing} to",
}


def draw(random: Random) -> Example:
    receiver, subject, stranger = random.sample(NAMES.split(), 3)
    template = random.choice(list(TEMPLATES))
    order = random.choice(["ABBA", "BABA"])
    first, second = (receiver, subject) if order == "ABBA" else (subject, receiver)
    place, thing = random.choice(PLACES.split()), random.choice(THINGS.split())
    prompt, counterfactual = (
        TEMPLATES[template].format(first=first, second=second, place=place, thing=thing, subject=name)
        for name in (subject, stranger)
    )
    columns = {"template": template, "order": order, "place": place, "object": thing}
    return Example(prompt, (receiver,), (subject,), counterfactual, columns=columns)
