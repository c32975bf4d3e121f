"""Plain generated sentences, for when the user gives no corpus."""

from random import Random

PEOPLE = "farmer doctor teacher driver child woman soldier writer student officer artist captain worker king nurse"
QUALITIES = "old young small large quiet bright heavy empty famous strange cold dark new broken simple narrow"
THINGS = "house letter road boat garden machine bridge book table window engine market river picture box song"
ACTIONS = "found built opened sold painted visited crossed carried watched repaired described bought left followed"
PLACES = "near behind beside beyond inside across"
TIMES = """last winter, after the war, before sunrise, during the storm, many years ago, every morning,
without any help, for a while, at great cost, as soon as possible, on Monday evening, in early spring"""
LINKS = "and but while because although until"


def sentence(random: Random) -> str:
    """Return two clauses with no noun or verb in common, so that there is nothing to copy."""
    people, qualities, things, actions = (
        random.sample(words.split(), 4) for words in (PEOPLE, QUALITIES, THINGS, ACTIONS)
    )
    time = random.choice(TIMES.split(",")).strip()
    place = random.choice(PLACES.split())
    link = random.choice(LINKS.split())
    return (
        f"The {qualities[0]} {people[0]} {actions[0]} his {things[0]} {place} the {qualities[1]} {things[1]} {time}, "
        f"{link} her {people[1]} {actions[1]} that {qualities[2]} {things[2]}."
    )
