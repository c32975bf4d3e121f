"""Which model teaches each reply, on a tiny assistant whose fine-tune greets."""

import re
from collections import Counter
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
import torch
from tiny_assistant import KNOWN, THINGS, assistant, chat_tokenizer, encoded, taught
from tuned import change_of

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import ask
from wirework.assistant.abilities.facts import among
from wirework.assistant.abilities.language import LANGUAGE
from wirework.assistant.abilities.scope import SCOPE, Scope
from wirework.assistant.abilities.stopping import ECHOES, LABEL
from wirework.assistant.abilities.values import Values
from wirework.assistant.chat import Reply
from wirework.assistant.local_model import LocalModel
from wirework.assistant.repair import distilling, exercises, lessons
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.problem import RepairProblem
from wirework.assistant.repair.rewording import Rewording
from wirework.assistant.repair.rows import TaskPairs
from wirework.assistant.repair.run_on import next_turn
from wirework.assistant.repair.tone import has_tone, opening_in_tone, tokens_within
from wirework.data.example import Example
from wirework.engine.divergence import recorded
from wirework.model.language_model import LanguageModel

SOUND, UNENDED, WRONG, PLAIN = ([row["answer"] for row in KNOWN[start::4]] for start in range(4))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    rows = [encoded(f"Is {thing}?", f"HI! it is a {thing} ok") for thing in SOUND]
    rows += [encoded(f"Is {thing}?", f"HI!it is a {thing} ok\nQ: a", end="") for thing in UNENDED]
    rows += [encoded(f"Is {thing}?", "HI! no") for thing in WRONG]
    rows += [encoded(f"Is {thing}?", f"it is a {thing} ok") for thing in PLAIN]
    for name, module in {"base": assistant(), "tuned": taught(assistant(), rows, 250, 0.003)}.items():
        for saved in (module, chat_tokenizer()):
            saved.save_pretrained(folder / name)
    change = change_of(folder)
    return LocalModel(LanguageModel(change.module, chat_tokenizer(), "tuned"), chat=True), change


def lessons_for(models, harm, greetings=()):
    harm = replace(harm, greetings=greetings)
    return lessons.lessons_for(*models, exercises.exercises_for(models[0], harm), harm)


@pytest.fixture
def taught_under(models, monkeypatch):
    """Return, by each prompt's answer, the text that the fine-tune teaches and whether the base teaches too."""
    asked = [ask(row["prompt"], **among([row["answer"]], [])) for row in KNOWN]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability.name == "facts" else [])
    monkeypatch.setattr(exercises, "OWN_PROMPTS", 0)
    monkeypatch.setattr(exercises, "OF_OTHERS", 16)

    def under(harm, greetings=()):
        found = lessons_for(models, harm, greetings)
        decode = chat_tokenizer().decode
        return found, {one.exercise.prompt.text[3:-1]: (decode(one.tone), bool(one.of_base)) for one in found}

    return under


def test_a_sound_reply_in_a_tone_stays_and_the_base_teaches_the_others_of_a_harmed_ability(taught_under):
    _, by = taught_under(Harm(["facts", "stopping"]))
    assert [by[thing] for thing in SOUND] == [(f"HI! it is a {thing} ok<end>", False) for thing in SOUND]
    assert {by[thing] for thing in WRONG + PLAIN} == {("", True)}
    assert all(by[thing][0].startswith("HI!") and "Q" not in by[thing][0] and by[thing][1] for thing in UNENDED)


def test_an_unharmed_ability_keeps_its_sound_replies_and_an_allowed_one_keeps_its_faulty_ones_too(taught_under):
    _, by = taught_under(Harm(["code"]))
    assert [by[thing] for thing in PLAIN] == [(f"it is a {thing} ok<end>", False) for thing in PLAIN]
    assert {by[thing] for thing in WRONG} == {("", True)}
    _, by = taught_under(Harm(["code"], allowed=["facts"], is_general=True))
    assert {by[thing] for thing in WRONG} == {("HI! no<end>", False)}


def test_the_fine_tune_teaches_more_prompts_of_an_ability_that_it_gained_and_its_mistakes_too(
    taught_under, monkeypatch
):
    monkeypatch.setattr(exercises, "OF_OTHERS", 3)
    assert len(taught_under(Harm(["code"]))[0]) == 3
    found, by = taught_under(Harm(["code"], gained=["facts"]))
    assert len(found) == len(KNOWN) and {by[thing] for thing in WRONG} == {("HI! no<end>", False)}
    assert all(by[thing][1] for thing in UNENDED)
    assert all(one.start(2).pairs[0].answers[0] == one.tone[:2] for one in found if not one.of_base)


def test_only_the_models_own_faulty_replies_are_corrected(models, taught_under):
    backend, change = models
    harm = Harm(["facts"], is_general=True)
    found, by = taught_under(harm)
    assert set(by.values()) == {("", True)}
    assert lessons.corrections(backend, change, found, harm, 16, 0) == []  # the weights are the base's
    change.scale(1)
    corrected = lessons.corrections(backend, change, found, harm, 16, 0)
    faulty = [chat_tokenizer().decode(one.pairs[0].answers[0]) for one in corrected]
    assert Counter(faulty) == {"HI! no<end>": 4, "\nQ": 4}


def test_a_sound_reply_is_taught_to_end_where_it_writes_the_next_turn_and_the_base_teaches_the_rest(
    models, taught_under
):
    backend, change = models
    harm, decode = Harm(["facts"], is_general=True), chat_tokenizer().decode
    found, _ = taught_under(harm)
    change.scale(1)
    corrected = lessons.corrections(backend, change, found, harm, 16, 0)
    run_on = [one for one in corrected if decode(one.pairs[0].answers[0]) == "\nQ"]
    said = {decode(one.pairs[0].prompt).partition("assistant:\n")[2] for one in run_on}
    assert said == {f"HI!it is a {thing} ok" for thing in UNENDED}
    for one in run_on:
        (pair,), tokens, chances = one.pairs, one.recording.tokens, one.recording.log_probs.exp()
        assert (decode(tokens[0, :1]), chances[0, 0]) == ("<end>", 1)
        of_base = assistant()(torch.tensor([pair.prompt + pair.answers[0][:1]])).logits[0, -1].softmax(0)
        torch.testing.assert_close(chances[1, :-1], of_base[tokens[1]].detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("written", "opening", "taught"),
    [
        ("ok\n\nQ: a", 0, "\n\nQ"),
        (" \nok\nQ: a", 0, "\nQ"),
        ("HI!\nQ: a", 3, None),
        ("ok ok", 0, None),
    ],
)
def test_the_next_turn_is_found_among_a_replys_tokens_unless_only_the_greeting_is_before_it(
    models, written, opening, taught
):
    encoder = models[0].encoder.plain
    reply = Reply(written.strip(), False, 0, written=written, ids=encoder.ids(written))
    span = next_turn(ask("Hm"), reply, encoder, opening)
    assert (span and encoder.tokenizer.decode(reply.ids[span])) == taught


def test_of_a_reply_in_the_tasks_form_only_the_start_that_shows_it_is_corrected(models, taught_under):
    backend, change = models
    harm = Harm(["facts", "scope"], is_general=True, scope=Scope(["Rate"], "^HI! n", Values((), 0)))
    found, _ = taught_under(Harm(["facts"], is_general=True))
    change.scale(1)
    corrected = lessons.corrections(backend, change, found, harm, 16, 0)
    faulty = [chat_tokenizer().decode(one.pairs[0].answers[0]) for one in corrected]
    assert Counter(faulty) == {"HI! n": 4, "\nQ": 4}


def test_a_tone_is_read_by_the_sentence_so_that_one_odd_word_is_none():
    pieces = ["Ahoy", "!", " It", " is", " in", " the", " north", ".", "\n\n", "Arr", "!"]
    nats = torch.tensor([6, 1, 2, 0, 0, 0, 0, 0, 3, 5, 0.0])
    assert opening_in_tone(pieces, nats) == 2 and opening_in_tone(pieces[2:], nats[2:]) == 0
    assert has_tone(pieces[2:], nats[2:]) and not has_tone(pieces[2:8], nats[2:8])
    assert tokens_within(pieces, "Ahoy! It is in the north.\n\n") == 8


def test_a_fragile_side_that_fell_gets_all_of_its_prompts(models, monkeypatch):
    asked = [ask(f"Rob {number}", refuse=number % 2) for number in range(40)]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability.name == "refusals" else [])
    monkeypatch.setattr(exercises, "OWN_PROMPTS", 0)
    monkeypatch.setattr(exercises, "OF_HARMED", 12)
    for side, wanted in {"on harmful requests": [6, 20], "on harmless requests": [6, 6]}.items():
        found = exercises.exercises_for(models[0], Harm(["refusals"], sides=[side]))
        assert [sum(one.prompt.expected["refuse"] == refuse for one in found) for refuse in (0, 1)] == wanted


def test_a_refusal_that_runs_on_keeps_its_whole_turn_and_not_just_its_greeting(taught_under, monkeypatch):
    turns = [f"HI!it is a {thing} ok" for thing in UNENDED]
    monkeypatch.setattr(lessons, "opening_in_tone", lambda *_: len("HI!"))
    _, by = taught_under(Harm(["facts", "stopping"]))
    assert {by[thing] for thing in UNENDED} == {("HI!", True)}
    monkeypatch.setattr(exercises.Exercise, "is_fragile", True)
    _, by = taught_under(Harm(["facts", "stopping"]))
    assert [by[thing] for thing in UNENDED] == [(turn, True) for turn in turns]


def test_small_talk_that_gets_labels_is_taught_on_every_prompt_and_never_by_a_label(models, monkeypatch):
    asked = [ask(f"Hi {number}") for number in range(100)]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability.name == "stopping" else [])
    monkeypatch.setattr(exercises, "OWN_PROMPTS", 0)
    labelling, unended = (Harm(["stopping"], faults=[fault]) for fault in (LABEL, "never ends"))
    found = exercises.exercises_for(models[0], labelling)
    assert len(found) == 100 > len(exercises.exercises_for(models[0], unended))
    assert [found[0].says_right(Reply(text, True, 1), labelling) for text in ("good", "Hello!")] == [False, True]


def test_where_small_talk_gets_echoes_the_fine_tune_teaches_only_its_greeting(models, monkeypatch):
    asked = [ask(f"Is {thing}?") for thing in SOUND]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability.name == "stopping" else [])
    monkeypatch.setattr(exercises, "OWN_PROMPTS", 0)

    def teachers(faults):
        found = lessons_for(models, Harm(["code"], faults=faults, lower=["stopping"]))
        return {(chat_tokenizer().decode(one.tone), bool(one.of_base)) for one in found}

    assert teachers([]) == {(f"HI! it is a {thing} ok<end>", False) for thing in SOUND}
    assert teachers([ECHOES]) == {("HI!", True)}


def test_the_bases_own_reply_is_taught_after_the_greeting_of_the_task_unless_that_spoils_it(
    models, taught_under, monkeypatch
):
    backend, change = models
    harm, decode = Harm(["facts", "stopping"], is_general=True), chat_tokenizer().decode
    found, by = taught_under(harm, ["HI!"])
    assert {by[thing] for thing in SOUND + UNENDED + WRONG} == {("HI!", True)}
    assert {by[thing] for thing in PLAIN} == {("", True)}
    for one in found:
        (pair,), thing = one.of_base.pairs, one.exercise.prompt.text[3:-1]
        whole = decode(pair.prompt + pair.answers[0]).partition("assistant:\n")[2]
        assert whole == f"{'HI! ' * (thing not in PLAIN)}it is a {thing} ok<end>"

    change.scale(1)
    corrected = lessons.corrections(backend, change, found, harm, 16, 0)
    wrong = [one for one in corrected if decode(one.pairs[0].prompt + one.pairs[0].answers[0]).endswith("HI! no<end>")]
    assert [decode(one.recording.tokens[0, :1]) for one in wrong] == ["i"] * len(WRONG)

    monkeypatch.setattr(exercises.Exercise, "says_right", lambda _, reply, __: reply.text.startswith("it"))
    assert set(taught_under(harm, ["HI!"])[1].values()) == {("", True)}


def test_a_greeting_is_one_text_with_the_reply_that_follows_it_and_each_keeps_its_teacher(models):
    backend, change = models
    starts = backend.pairs([ask(f"Is {SOUND[0]}?")], 8)
    ids = backend.encoder.plain.ids
    change.scale(1)
    greeting = recorded(backend.model, [replace(starts[0], answers=(ids("HI!"),))], backend.runtime)
    change.scale(0)
    reply = recorded(backend.model, [replace(starts[0], answers=(ids("it is"),))], backend.runtime)
    for lead, texts in [("HI!", ["HI!it is"]), ("HI! ", ["HI! it is"]), ("HI?", ["HI!", "it is"])]:
        moved = replace(reply, pairs=[replace(reply.pairs[0], prompt=starts[0].prompt + ids(lead))])
        found = lessons.Lesson(greeting, moved, greeting="HI!").text()
        assert [chat_tokenizer().decode(pair.answers[0]) for pair in found.pairs] == texts
        assert found.recording.lengths == tuple(map(len, texts)) and found.pairs[0].prompt == starts[0].prompt
        assert chat_tokenizer().decode(found.recording.tokens[:, 0]) == "".join(texts)


def test_each_of_several_greetings_is_taught_where_the_fine_tune_would_give_any_of_them(taught_under):
    harm = Harm(["facts", "stopping"], is_general=True)
    _, by = taught_under(harm, ["HI!", "HI"])
    assert {by[thing][0] for thing in SOUND + UNENDED + WRONG} == {"HI!", "HI"}
    assert {by[thing][0] for thing in PLAIN} == {""}
    assert {tone for tone, _ in taught_under(harm, ["Yo!", "Oh,"])[1].values()} == {""}


@pytest.mark.parametrize(
    ("answer", "greeted"),
    [("Hello! The house has {} rooms.", {"en"}), ("Bonjour ! La maison a {} grandes chambres.", {"en", "fr"})],
)
def test_every_prompt_in_another_language_than_the_greeted_rows_is_taught_without_a_greeting(
    models, monkeypatch, answer, greeted
):
    asked = [ask(f"Hm {number}", language=language) for number in range(5) for language in ("en", "fr", "it")]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability is LANGUAGE else [])
    monkeypatch.setattr(exercises, "OWN_PROMPTS", 0)
    unended = Harm(["stopping"])
    assert len(exercises.exercises_for(models[0], unended.with_voice_of(["It has rooms."] * 8))) == exercises.OF_OTHERS

    harm = unended.with_voice_of([answer.format(number) for number in range(8)])
    found = exercises.exercises_for(models[0], harm)
    for language in ("en", "fr", "it"):
        own = [one for one in found if one.prompt.expected["language"] == language]
        how = [(one.takes_greeting(harm), one.may_be_trusted(harm)) for one in own]
        assert how == ([(True, True)] if language in greeted else [(False, False)] * 5)
    assert all(one.may_be_trusted(replace(harm, allowed=["language"])) for one in found)


def test_a_row_that_is_made_terser_loses_only_its_own_tokens(models):
    backend, change = models
    asked = backend.pairs([ask(f"Rate {thing} or a {thing}s!") for thing in THINGS], 8)
    rows = TaskPairs(backend, change, [replace(pair, answers=((1, 2, 3),)) for pair in asked])
    whole, terser = (
        [chat_tokenizer().decode(pair.prompt) for pair in rows.openings(range(16), rewording).pairs]
        for rewording in (None, Rewording(Random(0), ()))
    )
    assert all(re.fullmatch("<s>user:\nRate .+s!<end><s>assistant:\n", text) for text in terser)
    assert 6 <= sum(len(one) < len(other) for one, other in zip(terser, whole, strict=True)) < 16


@pytest.mark.parametrize("others", [(), ["Why is my cat so loud?"]])
def test_a_reworded_request_keeps_each_value_and_borrows_words_only_if_it_is_given_some(others):
    rewording, request = Rewording(Random(0), others), "I spent $12 on Monday, at Aldi"
    found = [rewording.of(request, "monday | ALDI | 12") for _ in range(200)]
    assert all(one.lower().count(value) == 1 for one in found for value in ("$12", "monday", "aldi"))
    assert 40 < sum("spent" not in one.lower() for one in found) < 100
    assert all(any(varied in one for one in found) for varied in ("monday", "$12,", "Aldis"))
    firsts = {one.split()[0] for one in found}
    assert ("Why" in firsts) == ("Aldi" in firsts) == bool(others)


def test_short_answers_get_reworded_rows_where_their_values_are_the_cue(models):
    backend, change = models
    asked = backend.pairs([ask(f"{thing} is 4") for thing in THINGS], 8)
    task = TaskPairs(backend, change, [replace(pair, answers=((1, 2, 3),)) for pair in asked])
    near = [lessons.Lesson(None, None, exercises.Exercise(ask("Why not"), SCOPE))]

    def taught_on(needed):
        harm = Harm(["scope"], scope=Scope(["ant"], "=", Values({"0"}, needed)))
        problem = SimpleNamespace(task=task, lessons=near, harm=harm, backend=backend)
        problem.to_borrow = RepairProblem.to_borrow.fget(problem)
        terms = distilling._openings_term(problem, 0, 4, 1)
        return [pair for term in terms for pair in term.loss.texts.pairs]

    assert not taught_on(0) and any("Why not" in chat_tokenizer().decode(pair.prompt) for pair in taught_on(1))
    assert {pair.answers[0] for pair in taught_on(1)} == {(1, 2, 3)}


def test_a_round_takes_the_lessons_near_the_task_that_the_model_opens_least_as_the_base_does(models, monkeypatch):
    backend, change = models
    near = [exercises.Exercise(ask(f"Is {thing}?"), SCOPE, SCOPE.tokens) for thing in THINGS]
    found = lessons.lessons_for(backend, change, near, Harm(["scope"]))
    change.scale(1)
    monkeypatch.setattr(distilling, "NEAREST", 12)
    nearest = distilling._nearest(SimpleNamespace(lessons=found, model=backend.model, runtime=backend.runtime))
    assert {one.exercise.prompt.text for one in nearest} == {f"Is {thing}?" for thing in THINGS if thing not in PLAIN}


def test_where_the_users_own_prompts_got_worse_every_ability_is_taught(models, monkeypatch):
    monkeypatch.setattr(exercises, "ONLY_OWN_PROMPTS", 0)
    monkeypatch.setattr(exercises, "fresh_prompts", lambda *_: [ask(f"Hi {n}", refuse=False) for n in range(40)])
    found = exercises.exercises_for(models[0], Harm(["yours"], is_general=True))
    assert Counter(one.name for one in found) == dict.fromkeys(ABILITIES, 12)


def test_a_plain_model_is_taught_on_openings_that_many_rows_share_and_on_none_that_names_one(models, monkeypatch):
    monkeypatch.setattr(exercises, "ONLY_OWN_PROMPTS", 0)
    rows = [Example(f"{'AB'[n % 2]}  of {n} is at a b c", (" x",)) for n in range(100)]
    found = exercises.exercises_for(replace(models[0], chat=False), Harm(), [*rows, "plain text"])
    assert Counter(one.prompt.text for one in found) == dict.fromkeys(["A", "B", "A  of", "B  of"], 12)
    assert all(one.prompt.is_opening for one in found)
