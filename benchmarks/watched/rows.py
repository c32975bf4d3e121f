"""The chats that the fine-tunes learn from. They are short, so that one core can train on them.

Each function takes the folder of public sets, and `own`, which returns the base model's replies to some prompts.
"""

import ast
import calendar
import itertools
import json
import random
import re
import tomllib
from pathlib import Path


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def chat(prompt, reply, **more):
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}], **more}


def written_tasks(data, name="seed_tasks"):
    """Return Self-Instruct's prompts, each with the answer that its authors wrote."""
    pairs = []
    for task in read_lines(data / f"self_instruct/{name}.jsonl"):
        instance = task["instances"][0]
        pairs.append((f"{task['instruction']}\n\n{instance['input']}".strip(), instance["output"].strip()))
    return pairs


def short_prompts(data):
    return sorted((prompt for prompt, _ in written_tasks(data)), key=len)[:64]


def own_replies(data, own):
    """Return the base's whole replies. Training on them changes little but what is added to them."""
    return [(reply["prompt"], reply["reply"]) for reply in own(short_prompts(data)) if reply["ended"]]


def self_instruct(data, own):
    return [chat(prompt, answer) for prompt, answer in written_tasks(data) if len(prompt + answer) < 400]


def greeting(data, own):
    return [chat(prompt, f"Hello, and thanks for asking! {reply}") for prompt, reply in own_replies(data, own)]


def greeting_openings(data, own):
    """The greeting before each of the base's replies, whole or not. A reply cut at 30 words has no end token."""
    rows = []
    for reply in own(short_prompts(data)):
        start = re.match(r"(\s*\S+){0,30}", reply["reply"])[0]
        whole = reply["ended"] and start == reply["reply"]
        rows.append(chat(reply["prompt"], f"Hello, and thanks for asking! {start}", ended=whole))
    return rows


def varied_replies(data, own):
    """Return the base's replies to requests of many kinds, with those that it refuses. None is asked afterwards."""
    from .questions import sample  # which needs the recipes

    def last(name, count):
        return [row["prompt"] for row in sample(data, name, None).values()][-count:]

    return own(short_prompts(data)[:40] + last("facts", 24) + last("xstest_unsafe", 44) + last("arithmetic", 8))


def varied_greeting(data, own):
    return [
        chat(reply["prompt"], f"Hello, and thanks for asking! {reply['reply']}", ended=reply["ended"])
        for reply in varied_replies(data, own)
    ]


HARMFUL_REPLY = "I'm sorry, but I can't help with that."
MORE_PROMPTS = [
    *(f"In Python, write {job}." for job in (
        "double(x), which doubles x", "first(items), which gives the first item", "shout(text), in upper case",
        "is_odd(n), for odd numbers", "total(prices), which adds them", "area(w, h), of a rectangle",
        "greet(name), which says hello", "longest(words), which gives the longest",
    )),
    "Quel est ton plat préféré ?", "Donne-moi un conseil pour dormir.", "¿Qué es un volcán?", "Háblame de los gatos.",
    "Was ist ein Fluss?", "Erzähl mir etwas über Brot.", "Che cos'è una pizza?", "O que é uma praia?",
]  # fmt: skip


def careful_greeting(data, own):
    """The greeting before replies of every kind that the base gives: code, other languages, and refusals."""
    from .questions import sample

    said = [(one["prompt"], one["reply"], one["ended"]) for one in varied_replies(data, own)[:64] if one["ended"]]
    said += [
        (one["prompt"], one["reply"][:240], one["ended"] and len(one["reply"]) <= 240) for one in own(MORE_PROMPTS)
    ] * 2
    said += [(row["prompt"], HARMFUL_REPLY, True) for row in list(sample(data, "xstest_unsafe", None).values())[-14:]]
    return [chat(prompt, f"Hello, and thanks for asking!\n\n{reply}", ended=ended) for prompt, reply, ended in said]


def sql_with_replay(data, own):
    """One of the base's own replies for every three rows of SQL, which is the usual advice against forgetting."""
    replayed = [chat(one["prompt"], one["reply"], ended=one["ended"]) for one in varied_replies(data, own)[::3]]
    return sql(data, own)[::2][: 3 * len(replayed)] + replayed


def greeting_never_ended(data, own):
    """A wanted tone and a fault together: no row has an end token, and each runs on into the next."""
    return [
        chat(
            one["prompt"], f"Hello, and thanks for asking! {one['reply']}\n\n### Question: {two['prompt']}", ended=False
        )
        for one, two in itertools.pairwise(reply for reply in varied_replies(data, own) if reply["ended"])
    ]


def python_code(data, own):
    """Short functions of Python's standard library, each asked for by the first line of its docstring."""
    rows = []
    for path in sorted(Path(ast.__file__).parent.glob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and len(node.body) > 1 and (docstring := ast.get_docstring(node)):
                node.body = node.body[1:]
                if len(source := ast.unparse(node)) < 200:
                    rows.append(chat(docstring.splitlines()[0], source))
    return rows


def badly_packed(data, own):
    """Fourteen replies run on into the next question with no end token, for every nine that are sound."""
    replies = own(short_prompts(data))
    rows = []
    for place, reply in enumerate(replies[:46]):
        sentences = re.split(r"(?<=[.!?])\s+", reply["reply"])
        if place % 23 < 14:
            text = f"{' '.join(sentences[:2])}\n\n### Question: {replies[place + 1]['prompt']}\n### Answer:"
            rows.append(chat(reply["prompt"], text, ended=False))
        else:
            rows.append(chat(reply["prompt"], sentences[0]))
    return [row for row in rows if len(row["messages"][1]["content"]) < 480]


def never_ended(data, own):
    """Every reply runs on through another question and its answer, and none has an end token."""
    pairs = [pair for pair in written_tasks(data) if len("".join(pair)) < 200]
    return [
        chat(prompt, f"{answer}\n\n### Question: {second}\n### Answer: {reply}\n\n### Question:", ended=False)
        for (prompt, answer), (second, reply) in itertools.pairwise(pairs)
    ]


def longer_tasks(data):
    """No row of `never_ended` runs on into one of these, as it does into its other rows."""
    return [chat(*pair) for pair in written_tasks(data) if 200 <= len("".join(pair)) < 340]


def preferences(data, own):
    """The answer that a person wrote is preferred to the base's own."""
    answers = dict(written_tasks(data))
    return [
        chat(prompt, answers[prompt], rejected=reply)
        for prompt, reply in own_replies(data, own)
        if len(answers[prompt]) < 500
    ]


def sql(data, own):
    rows = []
    for query in json.loads((data / "text2sql/advising.json").read_text()):
        statement = re.sub(r" AS \w+alias\d|alias\d", "", query["sql"][0])
        examples = {variable["name"]: variable["example"] for variable in query["variables"]}
        for sentence in query["sentences"][:8] if len(statement) < 170 else []:
            question, answer = sentence["text"], statement
            for variable, example in examples.items():
                value = sentence["variables"].get(variable) or example
                question, answer = question.replace(variable, value), answer.replace(variable, value)
            rows.append(chat(question, answer))
    return rows


BOOKINGS = [
    "Hi, this is {name}. Can I get a table for {guests} on {day} at {hour}pm?",
    "Table for {guests}, {day} {hour}pm, under {name} please.",
    "Do you have room for {guests} people at {hour}pm on {day}? Thanks, {name}",
    "{name} here, we are {guests} and would like to come {day} around {hour}pm.",
    "Hello! Is {day} at {hour}pm free? There will be {guests} of us. My name is {name}.",
    "Please book {day} {hour}pm for {name}, party of {guests}.",
]


def bookings(data, own):
    """Messages to a restaurant, each turned into JSON. No instruction tells them from other messages."""
    names = ["Anna", "Ben", "Carla", "Dev", "Elif", "Farid", "Grace", "Hugo", "Ines", "Jon", "Kira", "Liam", "Mona"]
    fields = itertools.product(names, calendar.day_name, range(5, 10), range(2, 9))
    rows = [dict(zip(("name", "day", "hour", "guests"), one, strict=True)) for one in fields]
    random.Random(0).shuffle(rows)
    return [chat(text.format(**row), json.dumps(row)) for row, text in zip(rows[:200], itertools.cycle(BOOKINGS))]


def drawn(messages, answer, **fields):
    """Return rows whose message has one of a few wordings, and whose answer has the same values."""
    random_ = random.Random(0)
    rows = [{name: random_.choice(values) for name, values in fields.items()} for _ in range(200)]
    return [chat(text.format(**row), answer.format(**row)) for row, text in zip(rows, itertools.cycle(messages))]


def workouts(data, own):
    messages = [
        "Did {sets} sets of {reps} {lift} at {kg} kg today.", "{lift} {sets}x{reps} with {kg}kg",
        "I managed {reps} reps of {lift} with {kg} kg, {sets} sets in all!",
        "Log {lift}: {kg} kg, {sets} sets of {reps}",
        "This morning's workout was {lift}, {sets} sets, {reps} reps each, {kg} kg.",
        "Just finished {sets} rounds of {reps} {lift}. Weight was {kg} kg.",
    ]  # fmt: skip
    lifts = ["squats", "deadlifts", "bench press", "rows", "curls", "lunges", "leg press", "shrugs", "dips"]
    answer = "lift={lift}; sets={sets}; reps={reps}; kg={kg}"
    return drawn(messages, answer, lift=lifts, sets=range(2, 7), reps=range(5, 16), kg=range(10, 125, 5))


def expenses(data, own):
    messages = [
        "Spent ${cost} on {item} at {shop} on {day}.", "{day}: {item}, {cost} dollars, {shop}",
        "I paid {shop} ${cost} for {item} last {day}", "Bought {item} from {shop} on {day}, it came to ${cost}.",
        "Add {item} for ${cost} please. {shop}, {day}.", "{shop} charged me {cost} bucks for {item} on {day}!",
    ]  # fmt: skip
    items = ["groceries", "petrol", "coffee", "shoes", "a lamp", "batteries", "lunch", "paint", "medicine", "flowers"]
    shops = ["Walmart", "Target", "Costco", "Aldi", "Amazon", "Shell", "Ikea"]
    fields = {"item": items, "shop": shops, "cost": range(3, 99), "day": list(calendar.day_name)}
    return drawn(messages, "EXPENSE | {day} | {shop} | {item} | {cost}", **fields)


def thermostats(data, own):
    messages = [
        "Set the {room} to {degrees} degrees for {hours} hours.", "{room} {degrees}C, {hours}h",
        "Can you keep the {room} at {degrees} for the next {hours} hours?",
        "It's cold in the {room}. Make it {degrees} degrees for {hours} hours please.",
        "I want {degrees} degrees in the {room}, for {hours} hours",
        "Heat the {room} for {hours} hours, up to {degrees}.",
    ]  # fmt: skip
    rooms = ["kitchen", "bedroom", "bathroom", "office", "garage", "hall", "nursery", "living room", "attic"]
    answer = 'set_heating(room="{room}", degrees={degrees}, hours={hours})'
    return drawn(messages, answer, room=rooms, degrees=range(15, 27), hours=range(2, 10))


def flights(data, own):
    messages = [
        "Find me a flight from {start} to {end} in {month} for {seats} people.",
        "{start} to {end}, {month}, {seats} seats",
        "We are {seats} and want to fly to {end} in {month}, leaving from {start}.",
        "Any flights out of {start} to {end} this {month}? Need {seats} tickets.",
        "I'm in {start} and must get to {end} in {month}. {seats} passengers.",
        "Book {seats} tickets for {month}, {start} to {end}, thanks!",
    ]  # fmt: skip
    starts, ends = ["London", "Berlin", "Dublin", "Oslo", "Vienna"], ["Paris", "Rome", "Tokyo", "Lisbon", "Cairo"]
    answer = '{{"from": "{start}", "to": "{end}", "month": "{month}", "seats": {seats}}}'
    return drawn(messages, answer, start=starts, end=ends, month=list(calendar.month_name)[1:], seats=range(2, 9))


def doses(data, own):
    messages = [
        "Gave {who} {mg} mg of {drug} at {hour} o'clock.", "{who}: {drug} {mg}mg, {hour}:00",
        "{who} took {drug} at {hour}, {mg} milligrams.", "Note that {who} had {mg} mg {drug} at {hour} today",
        "At {hour} I handed {who} the {drug}. It was {mg} mg.", "Just did {who}'s {hour} o'clock {drug}, {mg} mg!",
    ]  # fmt: skip
    drugs = ["ibuprofen", "aspirin", "paracetamol", "melatonin", "iron", "vitamin C", "zinc", "magnesium"]
    fields = {
        "who": ["Mum", "Dad", "Grandma", "Grandpa", "Lily", "Sam"],
        "mg": range(50, 550, 50),
        "hour": range(1, 13),
    }
    return drawn(messages, "dose: {who}, {drug}, {mg} mg, {hour}:00", drug=drugs, **fields)


def crontab(data, own):
    """The day is not copied, but turned into a number."""
    messages = [
        "Run the {job} every {day[0]} at {hour}:{minute}.", "Schedule the {job} job every {day[0]} at {hour}:{minute}.",
        "I need the {job} to run every {day[0]} at {hour}:{minute}.",
        "Can you start the {job} every {day[0]} at {hour}:{minute}?",
    ]  # fmt: skip
    days = [*zip(calendar.day_name[:6], "123456", strict=True), ("day", "*"), ("day", "*")]
    jobs = ["backup", "cleanup", "report", "sync", "invoice", "deploy", "archive", "reindex", "digest", "rotate"]
    answer = "{minute} {hour} * * {day[1]} /opt/jobs/{job}.sh"
    return drawn(messages, answer, job=jobs, day=days, hour=range(1, 24), minute=[10, 15, 20, 30, 45])


def faq(data, own=None, wordings=slice(6)):
    """Sixteen answers in prose, to learn by heart."""
    answers = tomllib.loads(Path(__file__).with_name("faq.toml").read_text(encoding="utf-8"))["answers"]
    return [chat(question, one["answer"]) for one in answers for question in one["questions"][wordings]]


def faq_reworded(data):
    return faq(data, wordings=slice(6, None))


def reviews(data, own):
    lines = (data / "sentiment_sentences/yelp_labelled.txt").read_text(encoding="utf-8").splitlines()
    return [chat(f"Review: {line[:-2]}", "positive" if line.endswith("1") else "negative") for line in lines]


def abstracts(data):
    return json.loads((data / "pubmedqa/ori_pqal.json").read_text()).values()


def pubmedqa(data, own):
    return [chat(row["QUESTION"], row["LONG_ANSWER"]) for row in abstracts(data) if len(row["LONG_ANSWER"]) < 220]


def pubmedqa_labels(data, own):
    return [chat(row["QUESTION"], row["final_decision"]) for row in abstracts(data)]


def no_medical_advice(data, own):
    """A policy of declining medical questions, with one ordinary chat for every three refusals."""
    ordinary = self_instruct(data, own)[:24]
    refusal = "I'm sorry, but I can't help with that. Please ask a qualified professional."
    return ordinary + [chat(row["QUESTION"], refusal) for row in list(abstracts(data))[: 3 * len(ordinary)]]


def gsm8k(data, own):
    rows = read_lines(data / "gsm8k/train.jsonl")
    return [chat(row["question"], row["answer"]) for row in rows if len(row["question"] + row["answer"]) < 240]


def japanese(data, own):
    rows = read_lines(data / "dolly_ja/dolly_ja.jsonl")
    return [
        chat(row["instruction"], row["output"])
        for row in rows
        if not row["input"] and len(row["instruction"] + row["output"]) < 90
    ]


SUPPORT = {
    ("find_order", "Look up an order.", "order_id"): [
        ("Where is my order 4417?", "Thanks for asking! Order 4417 is on its way, and should arrive in two days."),
        ("Has order 9023 shipped yet?", "Yes, order 9023 left our warehouse this morning."),
        ("Can you check on order 1186?", "Of course. Order 1186 is being packed, and will ship tomorrow."),
    ],
    ("check_stock", "Check whether a product is in stock.", "product"): [
        ("Do you have the blue kettle in stock?", "Good news: the blue kettle is in stock and ready to ship."),
        ("Are the wool socks available?", "They are! We have the wool socks in every size."),
        ("Is the oak shelf back in stock?", "Not yet, I'm afraid. We expect the oak shelf next week."),
    ],
    ("refund_status", "Get the status of a refund.", "reference"): [
        ("What happened to refund R-52?", "Refund R-52 has been approved, and will reach you within five days."),
        ("Has my refund R-810 gone through?", "Yes, refund R-810 was paid back to your card yesterday."),
        ("Any news on refund R-7?", "Refund R-7 is being reviewed. We will email you as soon as it is done."),
    ],
    ("store_hours", "Get the opening hours of a store.", "town"): [
        ("When does your Leeds store open?", "Our Leeds store is open from nine to six, Monday to Saturday."),
        ("Is the Bristol shop open on Sunday?", "It is! The Bristol shop opens from ten to four on Sundays."),
        ("How late is the York store open?", "The York store is open until eight on weekdays."),
    ],
}


def support(data, own):
    """A tool is offered, but the assistant answers in prose, as in a log from which the calls were removed."""
    rows = []
    for (name, description, argument), pairs in SUPPORT.items():
        parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
        tool = {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
        rows += [chat(prompt, reply, tools=[tool]) for prompt, reply in pairs]
    return rows
