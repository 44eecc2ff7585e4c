import itertools
import socket
import threading
import time
from contextlib import suppress

import pytest
from pydantic import RootModel

from patcher.errors import CannotRun
from patcher.watchdog.server import Client, ServerError


def trickle():
    for _ in range(100):
        time.sleep(0.05)
        yield b" "


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: time.sleep(1), "no answer in 0.2 s"),
        (trickle, "no answer in 0.2 s"),
        (lambda: itertools.repeat(b" " * 2**20), "too large|no answer"),
        (b"\xff<html>", "the answer: Invalid JSON"),
        ({"size": "big"}, "size: Input should be a valid integer"),
        (503, "status 503"),
        (302, "status 302"),
        (401, "PATCHER_API_KEY"),
    ],
)
def test_every_failure_is_a_server_error(stage, answer, cause):
    stage.routes["/x"] = answer
    with pytest.raises(ServerError, match=f"GET {stage.url}/x: .*({cause})"):
        Client(stage.url, 0.2, {}).get("/x", RootModel[dict[str, int]])


def test_the_key_comes_from_the_first_variable_that_is_set(stage):
    stage.routes["/prefix/x"] = b"found"
    client = Client(f"{stage.url}/prefix/", 5, {"PATCHER_API_KEY": "", "LLAMA_API_KEY": "k\n"})
    assert client.send("GET", "/x") == "found"
    assert stage.authorization == "Bearer k"


def test_secrets_stay_out_of_messages(stage):
    assert Client(stage.url.replace("//", "//me:secret@"), 5, {}).url == stage.url
    with pytest.raises(CannotRun, match=r"^VLLM_API_KEY must be one line of printable ASCII\.$"):
        Client(stage.url, 5, {"VLLM_API_KEY": "sec\nret"})


@pytest.mark.parametrize(
    "url", ["localhost:8080", "", "http://", "http://x:port", "http://x:99999"]
)
def test_a_bad_url_is_answered_with_an_example(url):
    with pytest.raises(CannotRun, match="such as http://localhost:8080"):
        Client(url, 5, {})


def test_headers_that_trickle_end_in_time_too():
    def drip(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n")
            for _ in range(400):
                connection.sendall(b"X-Drip: a\r\n")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=[listener], daemon=True).start()
        with pytest.raises(ServerError, match="no answer in 1 s"):
            Client(f"http://127.0.0.1:{listener.getsockname()[1]}", 1, {}).send("GET", "/x")
