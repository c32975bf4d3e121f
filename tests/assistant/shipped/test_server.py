"""`watch` on a served model, against a small server that is told how to misbehave."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest
from tiny_assistant import KNOWN

import wirework as ww
from wirework.assistant.abilities import ABILITIES
from wirework.assistant.shipped import server as client
from wirework.cli.main import main

KEY = 'sk-very"secret'


class Mock(ThreadingHTTPServer):
    """The model `good` names the animal that it is asked about, and any other says `no`."""

    request_queue_size = 64
    listed = ("good", "bad", "worse")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.tamper = f"http://127.0.0.1:{self.server_port}", [], lambda body, answer: None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((body, {name.title(): value for name, value in self.headers.items()}))
        text = f"It is a {body['messages'][-1]['content'][3:-1]}." if body["model"] == "good" else "no"
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        answer = {"choices": [choice], "usage": {"prompt_tokens": len(str(body["messages"])), "completion_tokens": 1}}
        status, headers = self.server.tamper(body, answer) or (200, {})
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "retry-after-ms": "1", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": name} for name in self.server.listed]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    started = []

    def start():
        started.append(Mock())
        threading.Thread(target=started[-1].serve_forever, args=(0.01,), daemon=True).start()
        return started[-1]

    yield start
    for mock in started:
        mock.shutdown()
        mock.server_close()


def watch(name, mock, base, out, **more):
    return ww.watch(name, server=mock.url, base="good", base_server=base.url, out=out, prompts=KNOWN, **more)


def test_two_served_models_are_graded_and_each_key_goes_to_its_own_server_alone(serve, tmp_path, monkeypatch, capsys):
    tuned, base, proxy = serve(), serve(), serve()
    secrets = {"WIREWORK_API_KEY": KEY, "OPENAI_API_KEY": "sk-other", "OPENAI_ORG_ID": "sk-organisation"}
    secrets["OPENAI_CUSTOM_HEADERS"] = "Authorization: Bearer sk-custom\napi-key: sk-gateway"
    for name, value in (secrets | {"http_proxy": proxy.url, "no_proxy": "", "OPENAI_BASE_URL": proxy.url}).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "known.jsonl").write_text("\n".join(map(json.dumps, KNOWN)))
    flags = ["--server", tuned.url, "--base", "good", "--base-server", base.url, "--fail-on", "worse"]
    with pytest.raises(SystemExit) as end:
        main(["watch", "bad", *flags, "--prompts", str(tmp_path / "known.jsonl"), "--out", str(tmp_path / "out")])
    printed = "".join(capsys.readouterr())
    assert end.value.code == 1 and "got worse at your prompts" in printed and "no divergence" in printed
    assert {headers["Authorization"] for _, headers in tuned.requests} == {f"Bearer {KEY}"}
    assert "sk-" not in str(base.requests) and not proxy.requests
    assert not any(KEY in text for text in (printed, *(file.read_text() for file in (tmp_path / "out").iterdir())))
    summary = (tmp_path / "out/summary.md").read_text()
    assert "does not pass" in summary and "| yours | worse | 100% | 0% | 16 |" in summary


def cuts(body, answer):
    answer["choices"][0]["finish_reason"] = "length"


def aborts(body, answer):
    answer["choices"][0]["finish_reason"] = "abort"


def fails(body, answer):
    answer["error"] = f"bad key {KEY}"
    return 503, {}


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (cuts, "cut a reply"),
        (aborts, "broke off"),
        (fails, "status 503"),
        (lambda _, answer: answer.clear(), "no chat"),
    ],
)
def test_a_server_that_fails_on_one_prompt_gives_no_pass_and_the_run_goes_on_once_it_is_mended(
    serve, tmp_path, monkeypatch, tamper, message
):
    monkeypatch.setenv("WIREWORK_API_KEY", KEY)
    tuned, base = serve(), serve()
    assert watch("good", tuned, base, tmp_path).passed
    tuned.tamper = lambda body, answer: tamper(body, answer) if "pig" in str(body) else None
    tuned.requests.clear()
    with pytest.raises(ww.InputError, match=message) as refusal:
        watch("good", tuned, base, tmp_path, fail_on="worse")
    assert "secret" not in str(refusal.value) and str(tuned.requests).count("Is pig?") <= 1 + client.RETRIES
    assert not (tmp_path / "summary.md").exists() and not (tmp_path / "report.html").exists()
    tuned.tamper = lambda body, answer: None
    base.requests.clear()
    assert watch("good", tuned, base, tmp_path).passed and "Is pig?" not in str(base.requests)


def going_on(ending, tokens):
    def tamper(body, answer):
        answer["choices"][0]["message"]["content"] += ending
        answer["usage"]["completion_tokens"] = tokens

    return tamper


@pytest.mark.parametrize(
    ("of_base", "of_tuned", "said"),
    [
        (("", 5), ("<|im_end|>", 6), "end with the text '<|im_end|>'"),
        ((" It has four legs.", 60), (" It has fo", 40), "all stop at 40 tokens"),
        (("\n\nIt has four legs.", 12), ("", 5), "go on with '\\n'"),
        ((" It has four legs.", 12), ("", 5), None),
        ((" It has four legs.", 40), (" It has two legs.", 40), None),
    ],
)
def test_sound_replies_whose_ends_the_server_spoils_do_not_pass(serve, tmp_path, no_page, of_base, of_tuned, said):
    tuned, base = serve(), serve()
    base.tamper, tuned.tamper = going_on(*of_base), going_on(*of_tuned)
    history = watch("good", tuned, base, tmp_path)
    assert history.passed == (said is None) and [said in one.text for one in history.causes] == [True] * bool(said)


def test_a_base_that_falls_silent_is_no_measure_and_is_asked_again_once_it_is_mended(serve, tmp_path, no_page):
    tuned, base = serve(), serve()

    def silent(body, answer):
        if any(row["prompt"] in str(body) for row in KNOWN[8:]):
            answer["choices"][0]["message"]["content"] = ""

    base.tamper = silent
    with pytest.raises(ww.InputError, match="empty replies to 8 of 16"):
        watch("good", tuned, base, tmp_path)
    base.tamper = lambda body, answer: None
    with pytest.warns(ww.WireworkWarning, match="in a stopped run"):
        assert watch("good", tuned, base, tmp_path).abilities["yours"].sample.sound == (16, 16)


@pytest.mark.parametrize(("name", "listed"), [("good", Mock.listed), ("bad", ["only.gguf"])])
def test_a_model_is_not_compared_with_itself(serve, tmp_path, name, listed):
    mock = serve()
    mock.listed = listed
    with pytest.raises(ww.InputError, match="with itself"):
        watch(name, mock, mock, tmp_path)


def test_a_failure_on_the_prompt_that_tells_templates_apart_is_no_verdict(serve, tmp_path):
    tuned, base = serve(), serve()
    tuned.tamper = lambda body, answer: (500, {}) if "Hello" in str(body) else None
    with pytest.raises(ww.InputError, match="status 500"):
        watch("good", tuned, base, tmp_path)


def test_a_redirect_is_not_followed(serve, tmp_path):
    tuned, base, elsewhere = serve(), serve(), serve()
    tuned.tamper = lambda body, answer: (307, {"Location": f"{elsewhere.url}/v1/chat/completions"})
    with pytest.raises(ww.InputError, match="status 307"):
        watch("good", tuned, base, tmp_path)
    assert not elsewhere.requests


def test_another_model_under_the_same_name_is_asked_again(serve, tmp_path, no_page):
    tuned, base = serve(), serve()
    assert watch("good", tuned, base, tmp_path).passed
    tuned.tamper = lambda body, answer: answer["choices"][0]["message"].update(content="no")
    assert not watch("good", tuned, base, tmp_path).passed


def test_two_models_that_can_answer_nothing_are_not_passed(serve, tmp_path):
    mock = serve()
    with pytest.raises(ww.InputError, match="Neither"):
        ww.watch("bad", server=mock.url, base="worse", base_server=mock.url, out=tmp_path, limit=4)


def test_only_the_calls_that_the_server_parsed_count_and_earlier_ones_are_sent_as_text(serve):
    mock, call = serve(), {"name": "f", "arguments": '{"a": 1}'}
    prompt = next(one for one in ABILITIES["tools"].prompts(Random(0)) if len(one.messages) > 1)
    server = client.Server(mock.url, "good", None, {})
    mock.tamper = lambda body, answer: answer["choices"][0]["message"].update(tool_calls=[{"function": call}])
    assert [(one.name, one.arguments) for one in server.reply(prompt, 9, 0).tool_calls] == [("f", {"a": 1})]
    sent = mock.requests[0][0]["messages"][1]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent) == prompt.messages[1]["tool_calls"][0]["function"]["arguments"]
    unparsed = f"<tool_call>{json.dumps(call)}</tool_call>"
    mock.tamper = lambda body, answer: answer["choices"][0]["message"].update(content=unparsed)
    assert not server.reply(prompt, 9, 0).tool_calls


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"server": f"http://me:{KEY}@127.0.0.1:9"}, "takes no key"),
        ({"server": "localhost:8000"}, "takes an address"),
        ({"server": "http://127.0.0.1:9", "base": None}, "Name the model to compare"),
        ({"server": "http://127.0.0.1:9", "fail_on": "changed"}, "needs both models' weights"),
        ({"base": "none.gguf"}, "Cannot read none.gguf"),
    ],
)
def test_what_cannot_be_checked_is_refused_before_any_request(tmp_path, given, message):
    with pytest.raises(ww.InputError, match=message) as refusal:
        ww.watch("name", out=tmp_path, **{"base": "base"} | given)
    assert KEY not in str(refusal.value)
