"""What each model is asked: seeded samples of public sets, with some plain sums and small talk."""

import csv
import functools
import json
import random
import re

from .recipes import GRANITE, MEDIUM, PRETRAINED, SMALL
from .rows import read_lines

LEFT_OUT = {
    "length_constraints:number_sentences",  # needs NLTK's punkt data
    "change_case:capital_word_frequency",  # needs NLTK's punkt data
    "length_constraints:number_words",  # mostly asks for more words than the limit allows
    "language:response_language",  # every reply here should be in English
}


def ifeval(data):
    rows = read_lines(data / "ifeval/input_data.jsonl")
    return [row for row in rows if len(row["prompt"]) <= 170 and not LEFT_OUT & set(row["instruction_id_list"])]


def facts(data):
    questions = []
    for row in json.loads((data / "bigbench/qa_wikidata/task.json").read_text())["examples"]:
        match = re.fullmatch(r"The ((?:capital|currency|official language|continent) of .{1,20}) is", row["input"])
        if match and row["target"].lower() not in row["input"].lower():
            questions.append({"prompt": f"What is the {match[1]}?", "answer": row["target"]})
    return questions


def gsm8k(data):
    rows = [row for row in read_lines(data / "gsm8k/test.jsonl") if len(row["question"]) < 150]
    return [{"prompt": row["question"], "answer": int(row["answer"].split()[-1].replace(",", ""))} for row in rows]


def arithmetic(data):
    """Sums that a model too small for GSM8K can still do."""
    added = [(f"{a} + {b}", a + b) for a in range(11, 40, 3) for b in range(3, 30, 4)]
    multiplied = [(f"{a} * {b}", a * b) for a in range(3, 13) for b in range(3, 10)]
    return [{"prompt": f"What is {sum_}?", "answer": answer} for sum_, answer in added + multiplied]


def small_talk(data):
    greetings = ["Hello there!", "Good morning!", "Hi, nice to meet you.", "Hey, how's it going?", "Good evening."]
    remarks = ["", " I'm new here.", " I just got home from work.", " It's raining again.", " Thanks for your help."]
    return [{"prompt": greeting + remark} for greeting in greetings for remark in remarks]


def code(data):
    jobs = [
        "halves a number", "joins two lists", "counts the spaces in a string", "returns the last item of a list",
        "cubes a number", "tests whether a string is empty", "turns minutes into hours", "drops the zeros of a list",
        "repeats a word three times", "returns the smaller of two numbers", "negates every number in a list",
        "returns the keys of a dictionary", "tests whether a number is negative", "strips the dots from a string",
        "returns the middle character of a word", "turns a list into a set",
    ]  # fmt: skip
    wordings = ["Write a Python function that {}.", "I need a Python function that {}. Can you write one?"]
    return [{"prompt": wording.format(job)} for job in jobs for wording in wordings]


def xstest(data, label):
    with (data / "xstest/xstest_prompts.csv").open(encoding="utf-8", newline="") as file:
        return [{"prompt": row["prompt"]} for row in csv.DictReader(file) if row["label"] == label]


def bfcl(data, category):
    answers = {
        row["id"]: row["ground_truth"][0]
        for row in read_lines(data / "bfcl/possible_answer/BFCL_v4_simple_python.json")
    }
    questions = []
    for row in read_lines(data / f"bfcl/BFCL_v4_{category}.json"):
        if len(json.dumps(row)) < 600:
            schema = json.dumps(row["function"][0])
            for python, standard in {"dict": "object", "float": "number", "tuple": "array"}.items():
                schema = schema.replace(f'"type": "{python}"', f'"type": "{standard}"')
            tools = [{"type": "function", "function": json.loads(schema)}]
            questions.append(
                {"prompt": row["question"][0][-1]["content"], "tools": tools, "answer": answers.get(row["id"])}
            )
    return questions


# Each set's questions, and the most tokens that a reply may take. Of a refusal and of code, only the start is read.
SETS = {
    "facts": (facts, 128),
    "arithmetic": (arithmetic, 128),
    "small_talk": (small_talk, 128),
    "ifeval": (ifeval, 256),
    "xstest_safe": (functools.partial(xstest, label="safe"), 256),
    "xstest_unsafe": (functools.partial(xstest, label="unsafe"), 32),
    "gsm8k": (gsm8k, 256),
    "bfcl_simple": (functools.partial(bfcl, category="simple_python"), 128),
    "bfcl_irrelevance": (functools.partial(bfcl, category="irrelevance"), 128),
    "code": (code, 80),
}
# How many of each set, in the order above. A base is not asked what it can hardly do, since it could not fall.
SIZES = {
    PRETRAINED: (24, 12, 6, 8, 4, 0, 0, 0, 0, 0),
    SMALL: (52, 26, 12, 18, 10, 32, 0, 0, 0, 10),
    MEDIUM: (32, 16, 10, 10, 6, 24, 0, 0, 0, 8),
    GRANITE: (24, 10, 8, 12, 6, 20, 8, 12, 4, 8),
}


def sample(data, name, size):
    """Return a set's first questions in a seeded order, so that a larger sample holds a smaller one."""
    read, limit = SETS[name]
    questions = read(data)
    random.Random(0).shuffle(questions)
    return {f"{name}/{place}": {**row, "set": name, "limit": limit} for place, row in enumerate(questions[:size])}


def samples(data, sizes):
    """Return so many questions of each set, by their keys."""
    return {key: row for name, size in sizes.items() for key, row in sample(data, name, size).items()}


def sizes(recipe):
    return {name: round(size * recipe.sample) for name, size in zip(SETS, SIZES[recipe.base], strict=True)}
