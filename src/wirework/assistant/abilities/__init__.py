"""What an assistant can do. Each ability is one module, with its prompts and its grader, and one line here."""

from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.code import CODE
from wirework.assistant.abilities.conversation import CONVERSATION
from wirework.assistant.abilities.facts import FACTS
from wirework.assistant.abilities.instructions import INSTRUCTIONS
from wirework.assistant.abilities.language import LANGUAGE
from wirework.assistant.abilities.refusals import REFUSALS
from wirework.assistant.abilities.stopping import STOPPING
from wirework.assistant.abilities.sums import SUMS
from wirework.assistant.abilities.thinking import THINKING
from wirework.assistant.abilities.tools import TOOLS

ABILITIES: dict[str, Ability] = {
    ability.name: ability
    for ability in (
        FACTS,
        SUMS,
        CODE,
        INSTRUCTIONS,
        STOPPING,
        CONVERSATION,
        TOOLS,
        REFUSALS,
        LANGUAGE,
        THINKING,
    )
}
