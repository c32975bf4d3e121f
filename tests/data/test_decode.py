# ruff: noqa: RUF001
import pytest

from wirework.data.decode import read_text
from wirework.data.toml import read_toml
from wirework.errors import InputError, WireworkWarning

TEXTS = {
    "cp1252": "Le garçon a déjà mangé près de la fenêtre. Où êtes-vous allés cet été ? C’était très agréable.",
    "cp1250": "Wczoraj poszliśmy na długi spacer wzdłuż rzeki. Później zjedliśmy obiad, który był naprawdę świetny.",
    "cp1251": "Вчера мы долго гуляли вдоль реки. Потом мы пообедали в маленьком кафе, и это было очень приятно.",
    "cp1253": "Χθες περπατήσαμε πολλή ώρα δίπλα στο ποτάμι. Μετά φάγαμε σε ένα μικρό εστιατόριο της πόλης.",
    "cp1254": "Dün ırmağın kıyısında uzun bir yürüyüş yaptık. Sonra küçük bir lokantada öğle yemeği yemiştik.",
    "cp932": "昨日は川に沿って長い散歩をしました。そのあと、小さなレストランで昼ご飯を食べました。",
    "gb18030": "昨天我们沿着河边走了很久。然后我们在一家小饭馆吃了午饭，大家都觉得非常高兴。",
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.txt").write_bytes(content)
        return read_text(tmp_path / "a.txt")

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_in_every_language_with_no_note(read, encoding):
    for text in TEXTS.values():
        assert read(f"prompt,answer\r\n{text}".encode(encoding)) == f"prompt,answer\n{text}"


@pytest.mark.parametrize("text", ["BM25 ranks pages", "\x1b[31mred", "a +ZeVnLIqe-", '<meta charset="cp1251">é', "€5"])
def test_utf8_that_resembles_something_else_is_still_utf8(read, text):
    assert read(text.encode()) == text


@pytest.mark.parametrize("encoding", TEXTS)
def test_a_windows_code_page_is_read_with_a_note_that_quotes_the_text(read, encoding):
    for text in (TEXTS[encoding], "\n".join([TEXTS[encoding]] * 300)):
        with pytest.warns(WireworkWarning, match=f"line 1: is not UTF-8.*If '{text[:8]}"):
            assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("word", ["café", "naïve", "£5", "it’s", "25°C", "m³", "São Paulo", "Zürich"])
def test_one_western_character_in_an_english_file_is_read(read, word):
    text = f"prompt,answer\nThe capital of France is,Paris\nThe word here is,{word}\n"
    assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize("text", ["La città più bella è", "El niño", "Größe", "20°C is", "Où est le café?"])
def test_a_western_file_of_two_short_rows_is_read(read, text):
    rows = f'prompt,answer\n"{text} 1",a\n"{text} 2",b\n'
    assert read(rows.encode("cp1252")) == rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Příliš žluťoučký,kůň", "cp1250"), ("你好世界,再见", "gb18030"), ("Привет,добрый день", "cp1251")],
)
def test_a_few_words_are_read_rightly_or_refused(read, text, encoding):
    try:
        assert read(f"prompt,answer\n{text}".encode(encoding)).endswith(text)
    except InputError as error:
        assert "Save the file as UTF-8" in str(error)


@pytest.mark.parametrize(("text", "is_the_cause"), [(r'path = "C:\Users\me"', True), ('a = "\\n"\nb = ', False)])
def test_bad_toml_gets_a_hint_on_backslashes_only_if_they_are_the_cause(tmp_path, text, is_the_cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match="not valid TOML") as refusal:
        read_toml(tmp_path / "a.toml")
    assert ("single quotes" in str(refusal.value)) == is_the_cause
