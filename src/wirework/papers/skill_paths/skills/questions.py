"""Generated questions in the manner of the paper's in-context sets."""

from random import Random

from wirework.data.example import Example
from wirework.data.generated.facts import COUNTRIES

TOPICS = "film book meal room song show hotel game story service coffee album phone play trip"
OPINIONS = {
    "positive": "wonderful great excellent lovely superb delightful brilliant perfect",
    "negative": "terrible awful boring dreadful horrible disappointing poor useless",
}
REVIEWS = ("The {topic} was {opinion}.", "This {topic} is {opinion}.", "Such a truly {opinion} {topic}.")
OBJECTS = "cup pen book chair lamp plate key ball hat box spoon clock bag coin"
COLOURS = "red blue green yellow black white purple brown pink grey"
NUMBERS = {2: "two", 3: "three", 4: "four"}


def sentiment(random: Random) -> Example:
    label = random.choice(list(OPINIONS))
    topic = random.choice(TOPICS.split())
    opinion = random.choice(OPINIONS[label].split())
    return Example(random.choice(REVIEWS).format(topic=topic, opinion=opinion), (label,))


def counting(random: Random) -> Example:
    count = random.choice(list(NUMBERS))
    *others, last = random.sample(OBJECTS.split(), count)
    return Example(f"I have a {', a '.join(others)} and a {last}.", (NUMBERS[count], str(count)))


def fact(random: Random) -> Example:
    country, capital, language = random.choice(COUNTRIES.split(";")).split()
    template, answer = random.choice(
        [
            ("The capital of {country} is", capital),
            ("The seat of government of {country} is", capital),
            ("The main language of {country} is", language),
            ("The native language of a person from {country} is", language),
            ("The language spoken in {capital} is", language),
            ("The official language of {capital} is", language),
            ("{capital} is the capital of", country),
            ("The country in which {capital} lies is", country),
        ]
    )
    return Example(template.format(country=country, capital=capital), (answer,))


def colours(random: Random) -> Example:
    things, shades = random.sample(OBJECTS.split(), 2), random.sample(COLOURS.split(), 2)
    asked = random.randrange(2)
    seen = f"a {shades[0]} {things[0]} and a {shades[1]} {things[1]}"
    return Example(f"I see {seen}. What color is the {things[asked]}?", (shades[asked],))
