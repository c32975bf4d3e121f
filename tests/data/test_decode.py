# ruff: noqa: RUF001
import pytest

from wirework.data.decode import read_pieces
from wirework.data.toml import read_toml
from wirework.errors import InputError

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
    def read(content, encoding=None):
        (tmp_path / "a.txt").write_bytes(content)
        return "".join(read_pieces(tmp_path / "a.txt", encoding))

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_in_every_language_with_no_note(read, encoding):
    for text in TEXTS.values():
        assert read(f"prompt,answer\r\n{text}".encode(encoding)) == f"prompt,answer\n{text}"


@pytest.mark.parametrize("text", ["BM25 ranks pages", "\x1b[31mred", "a +ZeVnLIqe-", '<meta charset="cp1251">é', "€5"])
def test_utf8_that_resembles_something_else_is_still_utf8(read, text):
    assert read(text.encode()) == text


@pytest.mark.parametrize("encoding", TEXTS)
def test_a_code_page_is_refused_at_its_line_until_it_is_named(read, encoding):
    text = "plain\n" * 5000 + TEXTS[encoding]
    with pytest.raises(InputError, match=r"line 5001: is not UTF-8.*Save the file as UTF-8.*encoding="):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_its_mark_is_refused_even_where_its_bytes_are_valid_utf8(read, encoding):
    text = "आकाश का रंग\n"
    assert text.encode(encoding).isascii()
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mark_outranks_the_encoding_that_was_named_for_other_files(read, encoding):
    assert read("żółta".encode(encoding), "cp1250") == "żółta"


@pytest.mark.parametrize("name", ["ansi-ish", "hex", 5])
def test_what_is_no_text_encoding_is_refused(read, name):
    with pytest.raises(InputError, match="takes the name of a text encoding"):
        read(b"a", name)


def test_a_config_in_a_code_page_is_not_told_of_an_option_that_would_not_help(tmp_path):
    (tmp_path / "a.toml").write_bytes('name = "café"'.encode("cp1252"))
    with pytest.raises(InputError, match=r"line 1: is not UTF-8 text\. Save the file as UTF-8\.$"):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize(("text", "is_the_cause"), [(r'path = "C:\Users\me"', True), ('a = "\\n"\nb = ', False)])
def test_bad_toml_gets_a_hint_on_backslashes_only_if_they_are_the_cause(tmp_path, text, is_the_cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match="not valid TOML") as refusal:
        read_toml(tmp_path / "a.toml")
    assert ("single quotes" in str(refusal.value)) == is_the_cause


def test_japanese_in_seven_bits_is_refused_until_it_is_named(read):
    with pytest.raises(InputError, match="line 1: is ISO-2022-JP"):
        read("日本の首都は".encode("iso2022_jp"))
    assert read("日本の首都は".encode("iso2022_jp"), "iso2022_jp") == "日本の首都は"


def test_files_that_were_joined_lose_each_of_their_marks(read):
    assert read("a,b\n".encode("utf-8-sig") * 2) == "a,b\na,b\n"
