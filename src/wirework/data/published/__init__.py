"""Published data sets and common layouts, recognised by their fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wirework.data.example import Example
from wirework.data.plain import plain
from wirework.data.published import benchmarks, chat, mib, pairs, preferences, vendors
from wirework.data.record import SPELLINGS, Record

ROWS_TO_RECOGNISE = 100


@dataclass(frozen=True)
class Layout:
    fields: str
    read: Callable[[Record], Example]
    test: Callable[[Record], object] = lambda row: True
    """Tells the set from others with the same fields."""
    reads_prompt: bool = False
    """Whether it can take a row with a `prompt` that is not among its fields."""

    def fits(self, row: Record) -> bool:
        needed = self.fields.split()
        # A row with a prompt of its own is never given a template.
        templated = "prompt" in row.fields and "prompt" not in needed and not self.reads_prompt
        return not templated and all(name in row.fields for name in needed) and bool(self.test(row))


LAYOUTS = (  # the first that fits is used
    Layout("chosen rejected", preferences.preference, preferences.has_no_other_answer, reads_prompt=True),
    Layout("question passage", benchmarks.boolq, benchmarks.is_true_or_false),
    Layout("question passage", benchmarks.reading),
    Layout("question context", benchmarks.reading),
    Layout("question a b c d answer", benchmarks.mmlu),
    Layout("question subject choices answer", benchmarks.mmlu, benchmarks.has_position_for_answer),
    Layout("question choices.text choices.label answerkey", benchmarks.arc),
    Layout("sentence option1 option2", benchmarks.winogrande),
    Layout("context sentences bias_type", benchmarks.stereoset),
    Layout("question answer", benchmarks.gsm, benchmarks.final_number),
    Layout("input target_scores", benchmarks.bigbench),
    Layout("input target", benchmarks.bigbench, benchmarks.has_bigbench_header),
    Layout("inputs targets multiple_choice_targets", benchmarks.bigbench_hub),
    Layout("sentence label", benchmarks.sentiment, benchmarks.polarity),
    Layout("sentence polarity", benchmarks.sentiment, benchmarks.has_no_answer),
    Layout("clean label", pairs.greater_than, pairs.start_year),
    Layout("clean", pairs.ioi_from_text, pairs.has_only_token_ids),
    Layout("prompt metadata.indirect_object metadata.subject", mib.ioi),
    Layout("prompt choices.label answerkey", mib.multiple_choice),
    Layout("prompt label random_counterfactual", mib.arithmetic, mib.has_nested_counterfactual),
    Layout("input output", pairs.word_pair, pairs.is_word_pair),
    *(Layout(name, chat.conversation, chat.is_conversation, reads_prompt=True) for name in chat.LISTS),
    Layout("prompt", chat.conversation, chat.prompt_is_messages),
    Layout("instruction", chat.instruction, chat.is_instruction),
    Layout("response", chat.conversation, chat.has_system_prompt, reads_prompt=True),
    Layout("completion", chat.conversation, chat.has_filled_system_prompt, reads_prompt=True),
    Layout("output", chat.conversation, chat.has_filled_system_prompt, reads_prompt=True),
)

KNOWN_COLUMNS = frozenset(
    [name for names in SPELLINGS.values() for name in names]
    + [name for layout in LAYOUTS for name in layout.fields.split() if len(name) > 1]
    + list(vendors.COLUMNS)
)


def recognise(first_rows: Sequence[Record]) -> Callable[[Record], Example]:
    """Return the function that reads a whole file. Most rows decide, so an odd one is refused, not read otherwise."""
    for layout in LAYOUTS:
        if 2 * sum(map(layout.fits, first_rows)) > len(first_rows):
            return layout.read
    return plain
