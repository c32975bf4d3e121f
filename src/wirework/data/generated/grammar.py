"""Agreement in number between a subject and its verb, across another noun (Linzen et al. 2016)."""

from random import Random

from wirework.data.example import Example

SUBJECTS = "author pilot farmer doctor student teacher officer driver singer lawyer painter worker player writer"
PLACES = "car house table window bridge tree building wall door garden"
LINKS = "near behind beside by"
VERBS = {"is": "are", "was": "were", "has": "have"}


def draw(random: Random) -> Example:
    subject, link, place = (random.choice(words.split()) for words in (SUBJECTS, LINKS, PLACES))
    plural, distracted = random.choice([False, True]), random.choice([False, True])
    singular_verb, plural_verb = random.choice(list(VERBS.items()))
    if plural != distracted:  # a distracting noun differs from the subject in number
        place += "s"
    prompt, counterfactual = f"The {subject} {link} the {place}", f"The {subject}s {link} the {place}"
    right, wrong = singular_verb, plural_verb
    if plural:
        prompt, counterfactual = counterfactual, prompt
        right, wrong = wrong, right
    columns = {"number": "plural" if plural else "singular", "link": link, "distractor": "yes" if distracted else "no"}
    return Example(prompt, (right,), (wrong,), counterfactual, columns=columns)
