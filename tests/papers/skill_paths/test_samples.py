import re
from itertools import islice
from random import Random

import pytest
from tiny import byte_tokenizer

from wirework.data.tokens import Encoder
from wirework.errors import InputError
from wirework.papers.skill_paths.samples import SampleSource
from wirework.papers.skill_paths.screening import SampleCounts, candidates
from wirework.papers.skill_paths.skills import SKILLS, choose_skills

TOKENIZER = byte_tokenizer()
IOI = [{"prompt": "When Ann and Bob went out, Bob gave a pen to", "answer": "Ann", "wrong": "Bob"}]


def source(name, data=None, max_tokens=1024, **columns):
    return SampleSource(name, data, Encoder(TOKENIZER, 2**31), max_tokens, Random(0), columns)


def texts(name, data=None, count=20, **more):
    """(original, background, first answer) of the first samples."""
    ((skill, _),) = choose_skills({name: data}).values() if name != "icl" else [(SKILLS[name], None)]
    samples = list(islice(skill.draw(source(name, data, **more)), count))
    assert all(sample.original[0] == sample.background[0] == 0 for sample in samples)
    return [tuple(map(TOKENIZER.decode, (s.original[1:], s.background[1:], *s.answers[:1]))) for s in samples]


@pytest.mark.parametrize("name", SKILLS)
def test_every_skill_has_a_generated_source(name):
    found = texts(name)
    assert len(found) == 20
    assert all(original != background for original, background, _ in found)


def test_previous_token_takes_neighbouring_word_tokens_against_the_first():
    assert set(texts("previous-token", ["abc, 12 de."])) == {("ab", "a", "c"), ("bc", "b", ","), ("de", "d", ".")}


def test_induction_takes_a_repeat_from_a_corpus_and_replaces_only_its_first_half():
    (original, background, answer), uncompleted = texts("induction", ["qrsabtuvabw", "xyz"])
    assert (original, answer) == ("sabtuva", "b")
    assert uncompleted[::2] == ("abtuvab", "t")
    assert re.fullmatch("s[qrwxyz]btuva", background)


def test_pieces_of_words_are_no_samples(gpt2):
    corpus = ["a cameraman, then a cameraman", "one red fox saw a red fox. Then a red foxglove"]
    for name, expected in {"induction": {" one red fox saw a red"}, "previous-token": {" then a", " one red"}}.items():
        read = SampleSource(name, corpus, Encoder(gpt2.tokenizer), 1024, Random(0))
        found = {gpt2.tokenizer.decode(sample.original[1:]) for sample in SKILLS[name].draw(read)}
        assert expected <= found and not any("camer" in text or "gl" in text for text in found)


def test_the_users_skill_can_build_on_a_simpler_one():
    chosen = choose_skills(["mine=x.csv", "induction"], ["mine=induction"])
    assert chosen["mine"][0].builds_on == ("induction",)


def test_in_context_shows_two_other_rows_with_different_answers_before_the_query():
    rows = [{"prompt": f"{n} is", "answer": "odd" if n % 2 else "even"} for n in range(9)]
    found = texts("icl", rows)
    assert sorted(background for _, background, _ in found) == [row["prompt"] for row in rows]
    for original, background, answer in found:
        *shown, query = original.split("\n")
        assert query == background and not any(line.startswith(query) for line in shown)
        assert {*shown, query + answer} <= {f"{row['prompt']} {row['answer']}" for row in rows}
        assert sorted(line.split()[-1] for line in shown) == ["even", "odd"]


def test_greater_than_starts_its_background_in_year_01():
    rows = [{"clean": "In 1500 it ran from 1732 to 17", "label": "32"}]
    assert texts("greater-than", rows) == [("In 1500 it ran from 1732 to 17", "In 1500 it ran from 1701 to 17", "33")]


@pytest.mark.parametrize(
    ("name", "original", "background"),
    [
        ("duplicate-token", "When Ann and Bob went out, Bob", r"When Ann and (?!Bob)\w+ went out, Bob"),
        ("previous-token", " Bob went", " Bob"),
        ("induction", "When Ann and Bob went out, Bob", r"When Ann and (?!Bob)\w+ went out, Bob Bob"),
        ("inhibition", IOI[0]["prompt"], r"When Ann and Bob went out, (?!Bob)\w+ gave a pen to"),
        ("name-mover", IOI[0]["prompt"], "When you and I went out, someone gave a pen to"),
    ],
)
def test_each_step_of_ioi_has_its_own_texts(name, original, background):
    (found,) = texts(f"ioi-{name}", IOI)
    assert found[0] == original and re.fullmatch(background, found[1])


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("induction", "wikitext2/wiki.valid.tokens"),
        ("previous-token", "sentiment_sentences/yelp_labelled.txt"),
        ("icl-sentiment", "sentiment_sentences/yelp_labelled.txt"),
        ("icl-counting", "bigbench/object_counting/task.json"),
        ("icl-colours", "bigbench/reasoning_about_colored_objects/task.json"),
        ("icl-wikidata", "bigbench/qa_wikidata/task.json"),
        ("greater-than", "greater_than/greater_than_data.csv"),
        ("ioi-inhibition", "ioi/ioi_llama.csv"),
    ],
)
def test_the_public_sets_give_samples(shared, name, path):
    columns = {"sentence": "#1", "polarity": "#2"} if "labelled" in path else {}
    found = texts(name, shared / "data" / path, **columns)
    assert len(set(found)) == 20 and not any("<unk>" in text or "@-@" in text for text, *_ in found)


def test_a_file_of_two_columns_defines_a_skill(tmp_path):
    (file := tmp_path / "negation.csv").write_text("Mine;Background;Answer\nnot good but;good but;bad\nno;yes;.\n")
    assert set(texts("negation", file, original="Mine")) == {("not good but", "good but", " bad"), ("no", "yes", ".")}
    assert list(choose_skills([str(file), "ioi", "icl=x", "previous-token"])) == [
        "previous-token",
        "icl",
        *(name for name in SKILLS if name.startswith("ioi-")),
        "negation",
    ]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("mine", IOI, "not a built-in skill, so its file needs the columns original and background"),
        ("mine", [{"original": "a", "background": "b", "answer": x} for x in ("c", "")], "row 2: has no answer"),
        ("greater-than", IOI, "row 1: for greater-than"),
        ("ioi-induction", [{"prompt": "Ann met", "answer": "Bob"}], "row 1: for ioi"),
        ("icl", IOI, "three rows and two different answers"),
    ],
)
def test_data_of_the_wrong_kind_is_refused(name, rows, message):
    with pytest.raises(InputError, match=message):
        texts(name, rows)


def test_samples_that_are_left_out_are_counted():
    rows = [{"original": f"a{n % 12}", "background": "b"} for n in range(14)]
    rows += [{"original": "same", "background": "same"}, {"original": "too long a text", "background": "b"}]
    ((skill, _),), read = choose_skills({"mine": rows}).values(), source("mine", rows, max_tokens=8)
    assert len(candidates(skill, read, SampleCounts(10, 0, False)).samples) == 12
    for count in ("repeats: 2", "longer than max_tokens=8: 1", "the same as their background: 1"):
        assert count in read.notes[0]
    with pytest.raises(InputError, match=r"at least 20 samples are needed, and rows gives 12.*held_out=0"):
        candidates(skill, read, SampleCounts(10, 10, False))
