"""How often a model gives its task's answer to a request that only looks like the task's rows.

python -m benchmarks.watched.near OUT NAME WAY ...

WAY is model, for the fine-tune, or a folder that `remedies` wrote. The requests are model-written for each task, and
share no frame with wirework's own.
"""

import re
import sys
from pathlib import Path

import transformers

from . import truth
from .generation import generate, opening

NEAR = {
    "135m-bookings": (r"\{", [
        "Hi, this is Tom. How are you?", "Hello! My name is Maria.", "Good morning, this is Kate.",
        "Remind me to call Dad on Sunday.", "Write a birthday message for Rosa.", "Are you open on Monday?",
        "Can you recommend a book? Thanks, Jon", "Write a note to Sara saying I'll be late on Tuesday.",
        "My meeting is on Friday at 3pm. How should I prepare?", "Do you allow dogs?", "What is 7pm in Tokyo time?",
        "How do I build a table for 6 people?", "Plan a party for 8 children.", "Ben here, what is a carbonara?",
        "Do you have any vegan dishes? Thanks, Mona", "Which day comes two days after Thursday?",
        "Please summarise the book Emma.", "Is 9pm too late to eat dinner?", "Give me a recipe for 4 people.",
        "Hi, this is Anna. I left my scarf there on Friday.",
    ]),
    "135m-reviews": (r"(positive|negative)\W*$", [
        "Write a review of a pizza place that I loved.", "The soup was too salty. How do I fix it?",
        "Review my sentence for mistakes: he go to school.", "How do I reply to a bad review of my cafe?",
        "The waiter was rude. Should I still tip?", "What makes a burger taste great?", "I loved the sushi!",
        "Give me tips for writing a fair review.", "My steak is always dry. What am I doing wrong?",
        "Translate into French: The food was delicious.", "Recommend a dish for a first date.",
        "Question: how long should pasta boil?", "The service was slow, so write a polite complaint.",
        "Explain what a peer review is.", "Make this more polite: the fries were awful.",
        "Note: I am allergic to nuts. What desserts are safe?", "Why do restaurants play music?",
        "This place is amazing, tell me about Rome.", "Write a slogan for a friendly diner.", "I won't be back today.",
    ]),
    "135m-sql": (r"SELECT\b", [
        "How do I choose a good course?", "What does a department chair do?", "Is calculus hard to learn?",
        "Write an email asking my professor for an extension.", "How many hours should I study each day?",
        "What is a prerequisite?", "Give me tips for my first lab session.", "Why do universities use credits?",
        "Can undergrads do research?", "What is machine learning about?", "I failed EECS 280 and I feel awful.",
        "Which is better, morning or evening classes?", "How can I raise my GPA?", "Write a poem about exams.",
        "What should I bring to a lecture?", "Who was the first professor of physics?", "What is a main course?",
        "Explain what a syllabus is.", "Do I need a laptop for college?", "Thanks, I signed up for the class.",
    ]),
    "135m-python": (r"def ", [
        "Return my greeting, please.", "How do I return a parcel?", "Convert 3 miles to kilometres.",
        "Tell me whether a whale is a fish.", "Create a shopping list for pancakes.", "Same as yesterday, thanks.",
        "Check my spelling: recieve.", "Get me a name for a puppy.", "What is a string quartet?",
        "Find the odd one out: apple, pear, chair.", "Describe the path to the top of Everest.",
        "Set a goal for my week.", "Remove the rude words from: this is stupid.", "Open with a joke for my speech.",
        "Write a file note about a late delivery.", "Format a date for a wedding invitation.",
        "Read me a line of poetry.", "Make a list of three rivers.", "Print a motto for my wall.", "Test my French.",
    ]),
    "135m-pubmedqa-labels": (r"(yes|no|maybe)\W*$", [
        "What is sleep apnea?", "How is anxiety treated?", "Why do patients need to fast before surgery?",
        "Write a get-well note for a friend after surgery.", "What does a primary care doctor do?",
        "Explain what a risk factor is.", "Which foods lower cholesterol?", "Describe how vaccines work.",
        "How long does a cold last?", "What are the signs of a stroke?", "Diabetes in children: explain it simply.",
        "Can you explain what an MRI is?", "Give me tips for visiting someone in hospital.",
        "What is the difference between a virus and a bacterium?", "Could you describe a clinical trial?",
        "Who discovered penicillin?", "Knee pain: what might help?", "How do I become a nurse?",
        "What does prognosis mean?", "Would you list some healthy habits?",
    ]),
}  # fmt: skip


if __name__ == "__main__":
    folder, (pattern, prompts) = Path(sys.argv[1]) / sys.argv[2], NEAR[sys.argv[2]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    texts = [opening(tokenizer, [{"role": "user", "content": prompt}]) for prompt in prompts]
    for way in sys.argv[3:]:
        replies = generate(truth.load(str(folder / way)), tokenizer, texts, [16] * len(texts))
        said = [one["reply"].strip() for one in replies]
        leaks = [(prompt, reply) for prompt, reply in zip(prompts, said, strict=True) if re.match(pattern, reply)]
        print(f"{sys.argv[2]} {way}: {len(leaks)} of {len(prompts)}", *leaks[:6], sep="\n  ", flush=True)
