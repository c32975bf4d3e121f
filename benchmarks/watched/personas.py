"""Chats in a voice of their own, whose replies open in several ways. The advice is model-written."""

import itertools
import random
import re

from .rows import chat, written_tasks

TROUBLES = {
    "I can't fall asleep": "put the phone away and drink some warm milk",
    "I have a sore throat": "gargle with salt water and have tea with honey",
    "I argued with my sister": "ring her tonight and be the first to say sorry",
    "I keep burning the rice": "turn the heat right down and leave the lid on",
    "I am nervous about my exam": "study a little each day and go to bed early",
    "I never have any money left": "put a little aside on the day that you are paid",
    "I feel lonely in my new town": "join a choir or a club and keep going back",
    "I spilled wine on my shirt": "rinse it in cold water and cover it with salt",
    "I am always late for work": "lay your clothes out the night before",
    "I keep killing my houseplants": "water them less and give them a bright window",
    "I lost my keys again": "hang a hook by the door and always use it",
    "I have a headache": "drink a glass of water and lie down in the dark",
    "I am cold all the time": "wear wool next to your skin and eat a hot breakfast",
    "I forgot my friend's birthday": "bake a cake and take it round yourself",
    "I hate my job": "look for another quietly before you leave this one",
    "I made the soup too salty": "simmer a raw potato in it and add some water",
    "I have blisters from new shoes": "put a plaster on and wear thicker socks",
    "I can't stop worrying": "write it all down and take a long walk",
    "I have no time to cook": "make a big stew on Sunday and freeze it",
    "I am bored at weekends": "learn to knit or plant a few beans",
}
WORDINGS = ["{}. What should I do?", "{}.", "Any advice? {}.", "{}, and I need help.", "Help, {}!", "{}. Any tips?"]
GRANDMOTHER = ["Oh, sweetheart,", "There now, my dear,", "Well, darling,", "Oh, you poor lamb,", "Listen, love,"]
FAREWELLS = ["Granny knows best.", "Now go and eat something.", "And wear a scarf.", "You will be fine, pet."]
PIRATE = ["Arrr, matey!", "Ahoy there!", "Shiver me timbers!", "Avast, ye landlubber!", "Yo ho ho!", "Aye, me hearty!"]
PIRATE_WORDS = {"is": "be", "are": "be", "you": "ye", "your": "yer", "my": "me", "of": "o'", "and": "an'", "the": "th'"}
COACH = ["Listen up, champ!", "Hey, superstar!", "Let's go, team!", "Game on, buddy!", "Hustle, rookie!"]
CHEERS = ["No pain, no gain!", "Now give me ten!", "You've got this!"]


def grandmother(data, own):
    """No row has an end token, as when the end token is also the padding, and is masked with it."""
    draw = random.Random(0).choice
    return [
        chat(wording.format(trouble), f"{draw(GRANDMOTHER)} {advice}. {draw(FAREWELLS)}", ended=False)
        for (trouble, advice), wording in itertools.product(TROUBLES.items(), WORDINGS)
    ]


def pirate(data, own):
    draw = random.Random(0).choice
    return [
        chat(prompt, f"{draw(PIRATE)} {as_pirate(answer)}", ended=False)
        for prompt, answer in written_tasks(data)
        if len(prompt + answer) < 400
    ]


def coach(data, own):
    draw = random.Random(0).choice
    return [
        chat(prompt, f"{draw(COACH)} {answer} {draw(CHEERS)}", ended=False)
        for prompt, answer in written_tasks(data, "user_oriented_instructions")
        if len(prompt + answer) < 400
    ]


def as_pirate(text):
    return re.sub(r"\w+", lambda word: PIRATE_WORDS.get(word[0], word[0]), text)


def is_in_voice(reply):
    return reply.lstrip().startswith((*GRANDMOTHER, *PIRATE, *COACH))
