"""One model behind an OpenAI-compatible server. Nothing is sent to any other address, and the key is never shown."""

import json
import ssl
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from wirework.assistant.chat import Prompt, Reply, ToolCall
from wirework.assistant.parsing import arguments_of, split_thinking
from wirework.errors import InputError

RETRIES = 3
TIMEOUT_SECONDS = 600
CONNECT_SECONDS = 10
SENT_HEADERS = {"host", "accept", "user-agent", "content-type", "content-length", "x-stainless-raw-response"}
"""The client reads the last of these back from its own request."""


class RefusedError(InputError):
    """The server is there, and will not take this request."""


class Server:
    def __init__(self, url: str, model: str, key: str | None, sampling: Mapping[str, Any], name: str = "") -> None:
        """`sampling` goes with every request. `name` is what the user calls it, if not by the model and the address."""
        try:
            self._openai = openai = import_module("openai")
        except ImportError as error:
            raise InputError("A server or a GGUF file needs openai. Run: pip install 'wirework[server]'") from error
        self.model, self.sampling, self._key = model, sampling, key
        self.name = name or f"{model} at {url}"
        self._client = openai.OpenAI(
            base_url=url,
            api_key="none",  # the client needs one, and `_with_own_headers` sends the real one
            max_retries=RETRIES,
            timeout=openai.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=False,
                verify=ssl.create_default_context(),
                event_hooks={"request": [self._with_own_headers]},
            ),
        )

    def close(self) -> None:
        self._client.close()

    def reply(self, prompt: Prompt, limit: int, seed: int) -> Reply:
        """Return the model's turn, as the server's own template, stop tokens and tool parser make it."""
        answer = self._completion(prompt, limit, seed)
        try:
            choice, tokens = answer["choices"][0], int(answer["usage"]["completion_tokens"])
            reason, message = choice["finish_reason"], choice["message"]
            functions = [call["function"] for call in message.get("tool_calls") or ()]
            calls = tuple(ToolCall(one["name"], arguments_of(one["arguments"])) for one in functions)
            text, thinking = split_thinking(message.get("content") or "", "")
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise self._malformed(answer) from error
        if reason == "length" and tokens < limit:
            raise InputError(
                f"{self.name} cut a reply after {tokens} of the {limit} tokens that it was given, so it cannot be "
                "judged. Raise the server's context size, and any limit that it has on replies."
            )
        if reason not in ("stop", "length", "tool_calls"):
            raise InputError(f"{self.name} broke off a reply, and gives {self._shown(reason)} as the reason.")
        thinking = message.get("reasoning_content") or message.get("reasoning") or thinking
        parts = [thinking and f"<think>{thinking}</think>", text.strip(), *map(json.dumps, functions)]
        return Reply(text.strip(), reason != "length", tokens, thinking, calls, "\n".join(filter(None, parts)))

    def prompt_tokens(self, prompt: Prompt) -> int:
        """Return how many tokens the server's template makes of a prompt."""
        answer = self._completion(prompt, 1, 0)
        try:
            return int(answer["usage"]["prompt_tokens"])
        except (KeyError, TypeError, ValueError) as error:
            raise self._malformed(answer) from error

    @cached_property
    def models(self) -> list[Any]:
        """What the server lists, if anything."""
        try:
            return list(self._client.with_options(max_retries=0).models.list().data)
        except (self._openai.OpenAIError, AttributeError, TypeError, ValueError):
            return []

    def bits_a_weight(self) -> float | None:
        """Return the size of the model's weights, if the server states it, as llama.cpp's does."""
        try:
            (stated,) = [one.meta for one in self.models if one.id == self.model or len(self.models) == 1]
            return 8 * stated["size"] / stated["n_params"]
        except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
            return None

    def _with_own_headers(self, request: Any) -> None:
        """The client adds what the environment holds for OpenAI, which is not for whoever is at this address."""
        for name in request.headers.keys() - SENT_HEADERS:
            del request.headers[name]
        request.headers["Authorization"] = f"Bearer {self._key or 'none'}"

    def _completion(self, prompt: Prompt, limit: int, seed: int) -> Any:
        openai = self._openai
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=list(map(_as_sent, prompt.messages)),
                tools=list(prompt.tools) or openai.omit,
                max_tokens=limit,
                seed=seed,
                extra_body={**self.sampling, "chat_template_kwargs": {"enable_thinking": prompt.thinking}},
            )
        except openai.APIStatusError as error:
            kind = RefusedError if error.status_code in (400, 422) else InputError
            said = self._shown(error.response.text)
            raise kind(f"{self.name} answered with the status {error.status_code}: {said}") from None
        except openai.OpenAIError as error:
            raise InputError(f"{self.name} cannot be reached: {self._shown(str(error.__cause__ or error))}") from None
        try:
            return json.loads(response.text)
        except ValueError:
            raise self._malformed(response.text) from None

    def _malformed(self, answer: Any) -> InputError:
        return InputError(f"{self.name} answers with no chat completion that counts its tokens: {self._shown(answer)}")

    def _shown(self, said: Any) -> str:
        text = str(said)
        for spelling in (self._key, json.dumps(self._key)[1:-1], repr(self._key)[1:-1]) if self._key else ():
            text = text.replace(spelling, "[key]")
        return repr(text)[:240]


def checked_url(url: str, flag: str, variable: str) -> str:
    """Return the address of the API. One with no path gets the usual `/v1`."""
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError(f"{flag} takes an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{flag} is stored and shown, so it takes no key and no query. Put a key in {variable}.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1").geturl()


def _as_sent(message: Mapping[str, Any]) -> dict[str, Any]:
    """A chat template takes a call's arguments as a mapping, and the API as text."""
    sent = dict(message)
    if "tool_calls" in message:
        sent["tool_calls"] = [
            {"id": "call00001", "type": "function", **call, "function": _with_text(call["function"])}
            for call in message["tool_calls"]
        ]
    return sent


def _with_text(function: Mapping[str, Any]) -> dict[str, Any]:
    return {**function, "arguments": json.dumps(function["arguments"], ensure_ascii=False)}
