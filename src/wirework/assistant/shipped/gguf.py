"""Serve a GGUF file with llama.cpp, so that its template, stop tokens and arithmetic are those that ship."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from wirework.errors import InputError, option

HOST = "127.0.0.1"
SLOTS, CONTEXT = 16, 32768
"""The replies that are written at once, and the tokens that they share."""
POLL_SECONDS = 0.1


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf") and not Path(name).is_dir()


def require_servable(path: Path) -> str:
    """Return the server's program, or refuse the file."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(f"{path} is not a GGUF file.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if program := shutil.which("llama-server"):
        return program
    raise InputError(
        f"{path} is run by llama.cpp, and its llama-server is not on the PATH. Install llama.cpp, or serve the file "
        f"yourself and give {option('server')}."
    )


@contextmanager
def serving(path: Path, device: str | None) -> Iterator[tuple[str, str]]:
    """Yield the address and the key of a server that only this machine can reach, and that ends with the block."""
    program, key = require_servable(path), secrets.token_urlsafe()
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    settings = {"--model": path.resolve(), "--host": HOST, "--port": port, "--parallel": SLOTS, "--ctx-size": CONTEXT}
    settings |= {"--cache-ram": 0, **({"--device": "none"} if device == "cpu" else {})}
    command = [program, "--jinja", "--kv-unified", *(str(part) for setting in settings.items() for part in setting)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, "LLAMA_API_KEY": key}) as process,
    ):
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    log.seek(0)
                    lines = log.read().decode(errors="replace").splitlines()
                    said = next((line for line in lines if "error" in line.lower()), "".join(lines[-1:]))
                    raise InputError(f"llama-server cannot run {path}: {said.strip()[:240]}")
                time.sleep(POLL_SECONDS)
            yield f"http://{HOST}:{port}/v1", key
        finally:
            process.kill()


def _is_ready(port: int) -> bool:
    with suppress(OSError, HTTPException):
        connection = HTTPConnection(HOST, port, timeout=5)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        finally:
            connection.close()
    return False
