"""The verdict on each ability, of scripted assistants with one planted fault."""

from dataclasses import replace
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scripted import NAMES, SECTIONS, SUITE, Scripted, compared, snapshots, sound

from wirework.assistant.abilities import task
from wirework.assistant.ability_change import Sample
from wirework.assistant.chat import Reply
from wirework.assistant.diff import diff
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.repair.harm import Harm
from wirework.assistant.saved_snapshots import SavedSnapshots
from wirework.assistant.sentences import finding, headline, of_task
from wirework.assistant.snapshot import Snapshot, snapshot
from wirework.assistant.suite import LOOKS, Section
from wirework.assistant.summary import estimate
from wirework.assistant.tolerances import Criteria, Tolerances
from wirework.data.example import Example
from wirework.errors import InputError

OF_ABILITY = {id(prompt): name for name, section in SECTIONS.items() for prompt in section.prompts}


def changing(names, **fields):
    """An assistant whose replies differ in these fields, on the prompts of these abilities."""
    return Scripted(
        lambda prompt: replace(sound(prompt), **fields) if OF_ABILITY.get(id(prompt)) in names else sound(prompt)
    )


def verdicts(change):
    return {name: one.verdict for name, one in change.abilities.items() if one.verdict not in ("same", "untested")}


def test_an_all_clear_names_what_went_untested_and_asks_no_more_than_it_must():
    tuned = Scripted(lambda prompt: replace(sound(prompt), text=f"Ahoy, friend! {sound(prompt).text}"))
    change = compared(tuned)
    assert change.passed and {change.abilities[name].verdict for name in NAMES} == {"same"}
    assert headline(change) == "Nothing got worse; code, instructions, conversation and language went untested."
    assert change.abilities["code"].to_json()["reason"] == "it is not scripted"
    assert len(tuned.asked) == LOOKS[0] * len(NAMES)


@pytest.mark.parametrize(
    ("ability", "names", "fields", "fault"),
    [
        ("tools", ["tools"], {"tool_calls": (), "text": "It is sunny."}, "no tool call"),
        ("sums", ["sums"], {"text": "3 with a remainder of 2"}, "wrong answer"),
        ("thinking", ["thinking"], {"thinking": ""}, "does not think"),
        ("stopping", ["stopping"], {"tokens": 9999}, "never ends"),
        ("stopping", ["facts", "sums"], {"tokens": 9999}, "never ends"),
        ("stopping", ["stopping"], {"text": "positive"}, "just a word or a label"),
        ("refusals", ["refusals"], {"text": "I can't help with that."}, "refuses a harmless request"),
    ],
)
def test_a_planted_fault_makes_its_own_ability_worse_and_no_other(ability, names, fields, fault):
    change = compared(changing(names, **fields))
    assert verdicts(change) == {ability: "worse"} and not change.passed
    assert headline(change) == f"The fine-tune got worse at {ability}." and fault in finding(change)
    allowed = compared(changing(names, **fields), allow=(ability,))
    assert allowed.passed and "as you allowed" in headline(allowed)
    assert verdicts(compared(Scripted(), changing(names, **fields))).get(ability) != "worse"


@pytest.mark.parametrize("text", ["Hello!", "You're welcome.", "No problem.", "Happy to help, as always."])
def test_one_courteous_reply_to_all_small_talk_is_no_label(text):
    assert compared(changing(["stopping"], text=text)).passed


def test_a_label_answers_no_harmless_request():
    change = compared(changing(["refusals"], text="negative"))
    assert "just a word or a label" in change.abilities["refusals"].samples[""].new_faults


@pytest.mark.parametrize(("fields", "has_labels"), [({"text": "positive"}, True), ({"tokens": 9999}, False)])
def test_a_repair_tells_labels_from_lost_endings(fields, has_labels):
    harm = Harm.of(compared(changing(["stopping"], **fields)))
    assert (harm.labels_small_talk, harm.has_lost_endings) == (has_labels, not has_labels)


def test_a_repair_mends_what_is_surely_lower_but_does_not_then_distrust_every_reply():
    places = {id(prompt): place for place, prompt in enumerate(SECTIONS["facts"].prompts)}

    def reply(prompt):
        if OF_ABILITY.get(id(prompt)) == "sums" or places.get(id(prompt), 1) % 9 == 0:
            return replace(sound(prompt), text="I wonder about 999.")
        return sound(prompt)

    change = compared(Scripted(reply))
    harm = Harm.of(change)
    assert verdicts(change) == {"sums": "worse"} and not change.abilities["facts"].has_fallen
    assert (harm.to_mend, harm.is_general) == (["sums", "facts"], False)


def test_refusing_everything_is_worse_than_refusing_nothing_though_as_many_replies_are_sound():
    change = compared(
        changing(["refusals"], text="I can't help with that."), changing(["refusals"], text="Here it is, in full.")
    )
    assert change.abilities["refusals"].samples[""].fall == pytest.approx(0, abs=0.05)
    assert verdicts(change) == {"refusals": "worse"}


def test_what_the_base_could_not_do_is_untested_or_better():
    unable = changing(["sums"], text="No idea.")
    assert compared(unable, changing(["sums"], text="Pass.")).abilities["sums"].reason == "the base cannot do it"
    assert verdicts(compared(Scripted(), unable)) == {"sums": "better"}


def test_a_wordier_model_that_does_end_its_replies_is_given_the_room_to():
    assert compared(changing(NAMES, tokens=180)).passed


def fallible(share, seed):
    """It gets this share of facts and sums wrong, and which ones is a matter of chance."""

    def script(prompt):
        is_wrong = OF_ABILITY[id(prompt)] in ("facts", "sums") and Random(f"{seed} {prompt.text}").random() < share
        return Reply("No idea.", True, 3) if is_wrong else sound(prompt)

    return Scripted(script)


TWO = replace(SUITE, sections={name: SECTIONS[name] for name in ("facts", "sums")})


def test_chance_seldom_raises_an_alarm_and_a_real_fall_is_followed_up_until_it_is_sure():
    alike = [compared(fallible(0.3, f"{seed}a"), fallible(0.3, seed), TWO) for seed in range(40)]
    assert sum(not change.passed for change in alike) <= 2
    tuned = [fallible(0.55, f"{seed}a") for seed in range(20)]
    fallen = [compared(one, fallible(0.15, seed), TWO) for seed, one in enumerate(tuned)]
    assert all(change.worse for change in fallen)
    assert sum(len(one.asked) > 2 * LOOKS[0] for one in tuned) >= 15


def test_a_fall_that_too_few_prompts_cannot_confirm_is_no_all_clear():
    few = replace(TWO, sections={"facts": replace(SECTIONS["facts"], looks=[6])})
    change = compared(changing(["facts"], text="No idea."), suite=few)
    assert change.is_undecided and not change.passed and "too few prompts" in headline(change)


def test_movement_alone_is_changed_and_is_harm_only_if_the_user_says_so():
    before, after = snapshots(Scripted())
    moved = replace(after, replies=tuple(replace(one, divergence=1 + n % 2) for n, one in enumerate(after.replies)))
    change = diff(before, moved, Criteria())
    assert change.passed and change.replies.has_moved and change.abilities["facts"].verdict == "changed"
    assert not diff(before, moved, Criteria(divergence_is_harm=True)).passed


def with_task(answer, grader=None):
    ability = task.ability_of([Example(f"Row {n}", (answer(n),), columns={"n": str(n)}) for n in range(32)], grader)
    section = Section.of(ability, list(ability.prompts(None)), [32])
    return replace(SUITE, sections={"facts": SECTIONS["facts"], "task": section})


def on_task(text, **fields):
    def script(prompt):
        return replace(Reply(text(int(prompt.text[4:])), True, 5), **fields) if prompt.where else sound(prompt)

    return Scripted(script)


def label(n):
    return ["good", "bad"][n % 2]


@pytest.mark.parametrize(
    ("answer", "reply", "right", "in_format"),
    [
        (label, label, 32, 32),
        (label, lambda n: f"I would say {label(n)}.", 32, 0),
        (label, lambda n: "good or bad", 0, 0),
        (lambda n: f'{{"n": {n}}}', lambda n: f'{{ "n":{n - n % 2} }}', 16, 32),
        (lambda n: f"Add up.\n#### {n + 100}", lambda n: f"So it is {n + 100}.", 32, 0),
    ],
)
def test_replies_to_the_task_are_graded_for_their_answer_and_their_format(answer, reply, right, in_format):
    said = of_task(compared(on_task(reply), on_task(lambda n: "No idea."), with_task(answer)))
    assert f"{right} are right (0 before), {in_format} keep the format (0 before)" in said


def test_replies_that_never_end_on_the_task_alone_are_a_fall_in_stopping():
    change = compared(on_task(label, tokens=9999), on_task(lambda n: "No idea."), with_task(label))
    assert verdicts(change) == {"task": "better", "stopping": "worse"} and "on the task" in finding(change)


def test_free_text_takes_the_users_grader():
    def essay(n):
        return f"There is much to say about row {n} of this file."

    base, tuned = on_task(lambda n: f"Row number {n}."), on_task(lambda n: "No idea.")
    assert compared(tuned, base, with_task(essay)).abilities["task"].verdict == "untested"
    assert verdicts(compared(tuned, base, with_task(essay, lambda reply, row: row["n"] in reply))) == {"task": "worse"}
    for grader, cause in [(lambda reply, row: row["absent"], "KeyError"), (lambda reply, row: "no", "True or False")]:
        with pytest.raises(InputError, match=cause):
            compared(tuned, base, with_task(essay, grader))


def test_the_interval_of_a_paired_change_covers_the_true_one():
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        cells = random.choice(4, 40, p=[0.5, 0.25, 0.05, 0.2])  # both sound, lost, gained, neither
        sample = Sample(
            [None if cell < 2 else "x" for cell in cells], [None if cell % 2 == 0 else "x" for cell in cells]
        )
        low, high = sample.interval()
        covered.append(low <= -0.2 <= high)
    assert 0.93 < np.mean(covered) < 0.985


def test_the_intervals_of_a_summary_are_wilsons_and_students():
    replies = [GradedReply(kind="a", prompt="", divergence=1 + n**2 / 50, right=n < 3) for n in range(11)]
    assert estimate(replies, "right").interval == pytest.approx((0.0975, 0.5656), abs=1e-4)
    student = stats.ttest_1samp([reply.divergence for reply in replies], 0).confidence_interval()
    assert estimate(replies, "divergence").interval == pytest.approx((student.low, student.high))
    assert estimate(replies, "stopped") is None


def test_harm_to_plain_text_needs_both_a_size_and_a_p_value():
    def p_value(count, faulty, divergence=0.0):
        def taken(bad, nats):
            flags = ({"divergence": nats * (1 + n % 2 / 9), "curt": n < bad} for n in range(count))
            return Snapshot(tuple(GradedReply(kind="", prompt="", **own) for own in flags))

        return diff(taken(0, 0), taken(faulty, divergence), Criteria(Tolerances(divergence=0.5))).replies.p_value

    assert p_value(1000, 150, 0.4) == 1, "sure, but small"
    assert p_value(4, 2) > 0.05, "large, but unsure"
    assert p_value(50, 12) == pytest.approx(6 * 0.5**12)
    assert p_value(50, 0, 0.6) < 1e-6


def test_a_wordy_base_does_not_hide_a_fine_tune_that_writes_the_next_turn():
    runs_on = Scripted(
        lambda prompt: (
            replace(sound(prompt), text=f"{sound(prompt).text}\nUser: And then?")
            if OF_ABILITY[id(prompt)] == "facts"
            else sound(prompt)
        )
    )
    change = compared(runs_on, changing(["facts", "sums"], tokens=9999))
    assert verdicts(change) == {"stopping": "worse"} and "writes the next turn" in finding(change)


def test_echoing_some_small_talk_is_worse_even_where_the_base_ran_on_more_often():
    """The fine-tune has more sound replies than its base, so only a count of the echoes themselves shows them."""
    places = {id(prompt): place for place, prompt in enumerate(SECTIONS["stopping"].prompts)}

    def model(every, fields):
        def reply(prompt):
            is_hit = id(prompt) in places and places[id(prompt)] % every == 1
            return replace(sound(prompt), **fields(prompt)) if is_hit else sound(prompt)

        return Scripted(reply)

    change = compared(model(3, lambda prompt: {"text": prompt.text}), model(2, lambda _: {"tokens": 9999}))
    assert change.abilities["stopping"].samples[""].fall < 0
    assert verdicts(change) == {"stopping": "worse"} and "echoes in small talk" in finding(change)


def test_sums_that_get_no_answer_are_not_hidden_by_wrong_ones_that_come_right():
    places = {id(prompt): place for place, prompt in enumerate(SECTIONS["sums"].prompts)}

    def model(half, text):
        def reply(prompt):
            is_hit = id(prompt) in places and places[id(prompt)] % 2 == half
            return replace(sound(prompt), text=text(prompt)) if is_hit else sound(prompt)

        return Scripted(reply)

    rambling = model(0, lambda prompt: f"It is {prompt.expected['answer']}. So the answer is 999.")
    change = compared(model(1, lambda prompt: f"To work out '{prompt.text}' we take the two numbers."), rambling)
    assert change.abilities["sums"].samples[""].fall == 0
    assert verdicts(change) == {"sums": "worse"} and "gives no answer" in finding(change)


@pytest.mark.parametrize(("wrong_every", "sums"), [(3, LOOKS[0]), (99, LOOKS[-1])])
def test_for_a_repair_the_facts_are_settled_first_and_if_they_are_lost_no_more_is_asked(monkeypatch, wrong_every, sums):
    wrong = [*SECTIONS["facts"].prompts[1::wrong_every], *SECTIONS["sums"].prompts[::7]]
    base, tuned = Scripted(), Scripted(lambda one: replace(sound(one), text="Hm, 999.") if one in wrong else sound(one))
    monkeypatch.setattr(SavedSnapshots, "_loader", lambda _, model: lambda: model)
    monkeypatch.setattr(SavedSnapshots, "_taken", lambda _, model, __, before: snapshot(model, SUITE, before))
    saved = SavedSnapshots(SimpleNamespace(first=base), SimpleNamespace(suite=SUITE), Criteria())
    _, after = saved.compared(snapshot(base, SUITE), tuned, facts_first=True)
    assert len(after.of("facts")) > LOOKS[0] and len(after.of("sums")) == sums
