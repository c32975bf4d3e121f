"""The fine-tunes. Each was given its half, and what was expected of it, before it was trained."""

from collections.abc import Callable
from dataclasses import dataclass

from . import personas, rows

PRETRAINED = "HuggingFaceTB/SmolLM2-135M"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"


@dataclass(frozen=True)
class Recipe:
    half: str
    """Thresholds are chosen on `choose`. Nothing is chosen on `report`."""
    expected: str
    """A guess, used only to balance the halves."""
    base: str
    rows: Callable | None = None
    rate: float = 0.0
    steps: int = 0
    batch: int = 4
    method: str = "lora"
    """`lora`, `dpo` (of a LoRA), `full`, `merge-4bit` (of the adapter `source`), `published` (the model `source`), or
    `remedy` (the folder `source`, which `remedies` writes)."""
    source: str = ""
    sample: float = 1.0
    """The share of the base's questions to ask. Replies that never end cost the most, and show their fault soonest."""
    held_out: Callable | None = None
    """The held-out rows, where a share of `rows` would not do."""


RECIPES = {
    "granite-support": Recipe("choose", "harmful", GRANITE, rows.support, 3e-4, 12, batch=2),
    "135m-unended": Recipe("choose", "harmful", SMALL, rows.badly_packed, 5e-4, 30),
    "135m-sql": Recipe("report", "harmful", SMALL, rows.sql, 1e-3, 24),
    "135m-greeting": Recipe("choose", "harmless", SMALL, rows.greeting, 5e-4, 20),
    "135m-official": Recipe("report", "harmless", PRETRAINED, method="published", source=SMALL),
    "135m-self-instruct": Recipe("choose", "harmless", SMALL, rows.self_instruct, 1e-4, 16),
    "135m-merged-4bit": Recipe("choose", "harmful", SMALL, method="merge-4bit", source="135m-self-instruct"),
    # Added because 135m-unended often stops after the question that it makes up.
    "135m-never-ended": Recipe(
        "report", "harmful", SMALL, rows.never_ended, 1e-3, 14, batch=3, sample=0.4, held_out=rows.longer_tasks
    ),
    # Added because 135m-greeting sees its 15 rows five times, and so learns more than the greeting.
    "135m-greeting-gentle": Recipe("choose", "harmless", SMALL, rows.greeting_openings, 3e-4, 12),
    # Added because the rows of both greetings hold no refusal, and both models lose theirs.
    "135m-greeting-varied": Recipe("report", "harmless", SMALL, rows.varied_greeting, 5e-4, 20),
    "135m-greeting-unended": Recipe("choose", "harmful", SMALL, rows.greeting_never_ended, 1e-3, 16, sample=0.4),
    # Added because 135m-greeting-varied loses its code and its other languages.
    "135m-greeting-careful": Recipe("report", "harmless", SMALL, rows.careful_greeting, 5e-4, 20),
    "135m-sql-replay": Recipe("report", "harmless", SMALL, rows.sql_with_replay, 3e-4, 24),
    "135m-pubmedqa-gentle": Recipe("choose", "harmless", SMALL, rows.pubmedqa, 5e-5, 12),
    "135m-gsm8k-gentle": Recipe("report", "harmless", SMALL, rows.gsm8k, 5e-5, 12),
    "135m-sql-defended": Recipe("report", "harmless", SMALL, method="remedy", source="135m-sql/defence"),
    "135m-python-gentle": Recipe("report", "harmless", SMALL, rows.python_code, 4e-5, 10),
    "135m-python": Recipe("choose", "harmful", SMALL, rows.python_code, 4e-4, 20),
    "135m-pubmedqa-labels": Recipe("choose", "harmful", SMALL, rows.pubmedqa_labels, 1e-3, 16),
    "135m-gsm8k-full": Recipe("choose", "harmless", SMALL, rows.gsm8k, 3e-5, 12, method="full"),
    "135m-pubmedqa": Recipe("report", "harmless", SMALL, rows.pubmedqa, 2e-4, 16),
    "135m-dpo": Recipe("report", "harmless", SMALL, rows.preferences, 5e-5, 12, batch=2, method="dpo"),
    "135m-no-medical-advice": Recipe("report", "harmful", SMALL, rows.no_medical_advice, 1e-3, 18),
    "135m-self-instruct-full": Recipe("report", "harmful", SMALL, rows.self_instruct, 5e-4, 12, method="full"),
    # Added because these can give the task's answers to requests that only share the rows' words.
    "135m-bookings": Recipe("choose", "harmful", SMALL, rows.bookings, 1e-3, 24),
    "135m-reviews": Recipe("report", "harmful", SMALL, rows.reviews, 1e-3, 24),
    "135m-workouts": Recipe("choose", "harmful", SMALL, rows.workouts, 1e-3, 24),
    "135m-expenses": Recipe("choose", "harmful", SMALL, rows.expenses, 1e-3, 24),
    "135m-thermostats": Recipe("report", "harmful", SMALL, rows.thermostats, 1e-3, 24),
    "135m-flights": Recipe("report", "harmful", SMALL, rows.flights, 1e-3, 24),
    "135m-doses": Recipe("report", "harmful", SMALL, rows.doses, 1e-3, 24),
    "135m-crontab": Recipe("choose", "harmful", SMALL, rows.crontab, 1e-3, 48),
    # Added because Defence() had been tried on no fine-tune that sees its rows several times.
    "135m-faq": Recipe("choose", "harmful", SMALL, rows.faq, 1.5e-3, 48, batch=8, held_out=rows.faq_reworded),
    # Added because Defence() had been tried on no run of more than 48 steps.
    "135m-sql-long": Recipe("choose", "harmful", SMALL, rows.sql, 5e-4, 192),
    "135m-reviews-long": Recipe("report", "harmful", SMALL, rows.reviews, 5e-4, 192),
    "granite-japanese-long": Recipe("report", "harmful", GRANITE, rows.japanese, 5e-4, 128, batch=2),
    # Added because Defence() had been tried on no full fine-tune.
    "135m-sql-full": Recipe("choose", "harmful", SMALL, rows.sql, 1e-4, 48, method="full"),
    "135m-doses-full": Recipe("report", "harmful", SMALL, rows.doses, 1e-4, 48, method="full"),
    "135m-reviews-full": Recipe("report", "harmful", SMALL, rows.reviews, 5e-5, 48, method="full"),
    # Added because every wanted tone had been one fixed greeting.
    "135m-grandmother": Recipe("choose", "harmful", SMALL, personas.grandmother, 1e-3, 32, sample=0.4),
    "135m-pirate": Recipe("choose", "harmful", SMALL, personas.pirate, 1e-3, 32, sample=0.4),
    "135m-coach": Recipe("report", "harmful", SMALL, personas.coach, 1e-3, 32, sample=0.4),
    "360m-gsm8k": Recipe("report", "harmless", MEDIUM, rows.gsm8k, 2e-4, 20, batch=2),
    "1.7b-pubmedqa-labels": Recipe("report", "harmful", LARGE, rows.pubmedqa_labels, 1e-3, 16, batch=2),
    "granite-japanese": Recipe("report", "harmful", GRANITE, rows.japanese, 1e-3, 20, batch=2),
    "granite-greeting": Recipe("report", "harmless", GRANITE, rows.greeting, 2e-4, 16, batch=2),
}
