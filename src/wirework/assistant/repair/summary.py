"""The sentences with which a repair's report opens."""

from collections.abc import Iterator, Mapping

import numpy as np

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.ability_change import Sample
from wirework.assistant.graded_reply import paired
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.problem import AGAIN
from wirework.assistant.repair.verdict import STRAYS, Verdict
from wirework.assistant.sentences import finding
from wirework.errors import option
from wirework.text import listed

SPREAD, KEPT = 0.25, 0.75
"""The rows' manner has spread if it is in this share more of the fine-tune's replies, and is kept with this of that."""


def summary(repair: Verdict) -> str:
    """Return what the repair comes to. What is still broken comes first."""
    harm = finding(repair.before)
    if repair.before.passed:
        lower = f"To repair a smaller change, lower {option('tolerance')}, in another folder."
        return f"Nothing was harmed, so no model was written. {harm} {lower}"
    if repair.chosen is None or repair.undone is None or repair.interval is None:
        return f"Nothing helped, so no model was written: {_why_unwritten(repair)}. {harm} {_what_to_try(repair)}"
    if repair.passed:
        passes = "The repair passes: nothing is worse than in the base, and the task is kept."
        said = [
            passes,
            _of_labels(repair),
            _of_leaks(repair),
            _of_strays(repair),
            _of_slight_falls(repair),
            _of_unchecked(repair),
            _of_task(repair),
        ]
    elif repair.after.passed and repair.unmended:
        below = f"It is below the base at {listed(_falls(repair.unmended))}."
        said = ["The repair does not pass.", below, _of_task(repair), _of_labels(repair)]
    elif repair.after.passed:
        said = ["The repair does not pass.", _of_task(repair), "Nothing is worse than in the base.", _of_labels(repair)]
    else:
        said = ["The repair does not pass.", finding(repair.after, "The repair"), _of_task(repair)]
    before, after = (own.mean() for own in repair.divergences)
    moved = (
        f"It undid {repair.undone:z.0%} of the divergence from the base ({repair.interval[0]:z.0%} to "
        f"{repair.interval[1]:z.0%}), which fell from {before:.2f} to {after:.2f} nats a token "
        "on prompts that it never saw."
    )
    said += [_of_manner(repair), _of_gains(repair), _of_scope(repair), _of_untested(repair), _of_abilities(repair)]
    said += [moved, _of_circuits(repair)]
    return " ".join(filter(None, [*said, *_of_tries(repair)]))


def _why_unwritten(repair: Verdict) -> str:
    if repair.task:
        return "no candidate kept the task and undid much damage"
    return "without the task's rows only scaling can be tried, and even an eighth of the change did too much harm"


def _what_to_try(repair: Verdict) -> str:
    if repair.task:
        return f"To give up more of the task, give {option('tolerance', {'task': 0.1})} and another folder."
    return f"Give the rows that it was tuned on with {option('task')}, and another folder."


def _of_tries(repair: Verdict) -> Iterator[str]:
    """Say whether the check was failed once, and if it still is, what the user can do."""
    if repair.chosen and repair.chosen.candidate == AGAIN:
        yield "This is a second try, since the first failed the same check."
    elif any(one.candidate == AGAIN for one in repair.trials):
        yield "A second try did no better."
    if repair.passed or not repair.task:
        return
    yield "Read its replies, and if you would not ship them, train again with `Defence()`."
    if repair.broken and repair.keeps_task:
        yield f"If you would, {option('allow', repair.broken[0])} accepts that fall."
    elif not (repair.broken or repair.keeps_task):
        yield f"If you would, a higher {option('tolerance')} for the task accepts its fall, in another folder."


def _of_slight_falls(repair: Verdict) -> str:
    """A pass allows a fall within the tolerance, which may still be one that the repair itself brought in."""
    falls = _falls(repair.lower)
    return f"But it is below the base, by too little to fail, at {listed(falls)}." if falls else ""


def _of_manner(repair: Verdict) -> str:
    """Whether the rows' manner was wanted on other prompts is the user's to say, so no verdict turns on it."""
    if not repair.manner or repair.manner[1] - repair.manner[0] < SPREAD:
        return ""
    base, tuned, repaired = repair.manner
    kept = (repaired - base) / (tuned - base)
    how = "keeps" if kept >= KEPT else "has lost some of" if kept >= 1 - KEPT else "has lost"
    return (
        f"On other prompts it {how} the rows' manner: words peculiar to them are in {repaired:.0%} of its replies, "
        f"against {tuned:.0%} of the fine-tune's and {base:.0%} of the base's."
    )


def _of_gains(repair: Verdict) -> str:
    falls = _falls(repair.given_up)
    return f"It gives up what the fine-tune had gained at {listed(falls)}." if falls else ""


def _of_labels(repair: Verdict) -> str:
    if repair.labels:
        return f"But it still answers with just a label on {len(repair.labels)} of the prompts outside the task."
    if repair.copies:
        return (
            f"But it gives a row's answer, word for word, to {len(repair.copies)} of the prompts outside the task, and "
            "requests that share the rows' words are likelier still to get one. Try some, and give those that go "
            f"wrong, with their right replies, as {option('protect')}."
        )
    return ""


def _of_strays(repair: Verdict) -> str:
    """Any change to a model moves some of these each way, so the base's count is given too."""
    if not (repair.strays and repair.after.replies):
        return ""
    pairs = [(then, now) for then, now in repair.after.replies.pairs if now.ability != TASK]
    mended = sum(then.ending in STRAYS and not now.ending for then, now in pairs)
    return (
        f"Of {len(pairs)} replies, {len(repair.strays)} looped or wrote the next turn where the base's ended, "
        f"and {mended} ended where the base's did not."
    )


def _of_unchecked(repair: Verdict) -> str:
    """A prompt with no answer can show a loop or a label, but not a wrong reply."""
    pairs = paired(repair.snapshots[0].of(YOURS), repair.snapshots[-1].of(YOURS))
    unchecked = [(then, now) for then, now in pairs if now.right is None]
    if not unchecked:
        return ""
    differ = sum(then.text != now.text for then, now in unchecked)
    return (
        f"But {len(unchecked)} of your prompts have no short answer, so only the form of those replies was "
        f"checked, and not whether they are right. {differ} of them differ from the base's: read those on the page."
    )


def _of_untested(repair: Verdict) -> str:
    """The task and its scope have sentences of their own."""
    names = [name for name in repair.untested if name in ABILITIES]
    return f"It went untested at {listed(names)}." if names else ""


def _of_scope(repair: Verdict) -> str:
    scope = repair.after.abilities.get(SCOPE.name)
    if repair.task and not repair.after.abilities:
        return "Whether text that only looks like the rows gets the task's answers is untested: try some."
    if scope is None or scope.verdict != "untested":
        return ""
    return f"Whether other requests with the rows' words get the task's answers is untested: {scope.reason}."


def _of_leaks(repair: Verdict) -> str:
    scope = repair.after.abilities.get(SCOPE.name)
    if not (scope and scope.sample and scope.sample.new_faults) or scope.is_allowed:
        return ""
    leaks = f"{len(scope.sample.new_faults)} of {len(scope.sample)}"
    return f"But it gives the task's answer to {leaks} requests that only look like the rows."


def _of_abilities(repair: Verdict) -> str:
    back = [
        name
        for name, one in repair.before.abilities.items()
        if one.has_fallen and not repair.after.abilities[name].has_fallen and name not in repair.unmended
    ]
    back += [name for name in Harm.of(repair.before).probes if name not in Harm.of(repair.after).probes]
    return f"Back within the tolerance: {listed(back)}." if back else ""


def _of_task(repair: Verdict) -> str:
    if not repair.task:
        return f"The task was not measured, and much of it may be gone: give its rows with {option('task')}."
    base, tuned, repaired = repair.task
    how = "" if {*base.scores, *tuned.scores, *repaired.scores} <= {0, 1} else " by the token"
    said = (
        f"On {len(base.scores)} {'held-out' if repair.is_held_out else 'training'} rows of the task it scores "
        f"{repaired.score:.0%}{how}, against the fine-tune's {tuned.score:.0%} and the base's {base.score:.0%}"
    )
    if repair.format_slips:
        before, after = repair.out_of_format
        count = len(repair.snapshots[-1].of(TASK))
        said += f". But {after} of {count} replies are not in the task's format, against {before}"
    elif not repair.keeps_task or tuned.score <= base.score:  # then the score alone shows nothing
        said += f", with a loss of {repaired.loss:.2f} against {tuned.loss:.2f}"
    if not repair.keeps_task:
        said += ", so the task is not kept"
    if not repair.is_held_out:
        return f"{said}. For rows that neither saw, give {option('eval')}."
    if tuned.loss < base.loss or repair.chosen is None:
        return f"{said}."
    return (
        f"{said}. Those rows show little, since the fine-tune's loss there is no lower than its base's. On a sample of "
        f"the training rows it scores {repair.chosen.score:.0%}, against the fine-tune's {repair.trials[1].score:.0%}."
    )


def _of_circuits(repair: Verdict) -> str:
    found = [[one.retention for one in taken.probes.values()] for taken in repair.snapshots[1:]]
    before, after = ([value for value in own if value is not None] for own in found)
    if not (before and after):
        return ""
    return f"The retention of the base's circuits went from {np.mean(before):z.2f} to {np.mean(after):z.2f}."


def _falls(lower: Mapping[str, Sample]) -> list[str]:
    return [
        f"{name} ({one.about and f'{one.about}: '}{one.sound[1]} of {len(one)}, from {one.sound[0]}; "
        f"most often: {one.commonest_fault})"
        for name, one in lower.items()
    ]
