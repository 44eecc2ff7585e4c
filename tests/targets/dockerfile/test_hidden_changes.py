"""Builds that change vLLM where no command says so, each beside one that leaves it alone."""

import pytest

BASH = 'SHELL ["/bin/bash", "-c"]\n'
INSTALL = "RUN pip install vllm==3.0"
UV_INSTALL = "RUN uv pip install --system vllm==3.0"
PATCHED = "FROM BASE AS serve\nRUN patcher apply\n"
FILES = {
    "core.py": "",
    "env.sh": "pip install -U vllm\n",
    "pip.conf": "[global]\nindex-url = https://a.test/simple\n",
    "uv.toml": "[[index]]\nurl = 'https://a.test/simple'\n",
    "slow.conf": "[global]\n# index-url = https://a.test/simple\ntimeout = 60\n",
    "own/pyproject.toml": "[tool.uv.pip]\nfind-links = ['https://a.test/wheels']\n",
    "app/pyproject.toml": "[project]\nname = 'index'\n[tool.uv]\ncompile-bytecode = true\n",
}


@pytest.fixture(autouse=True)
def _published(index):
    index.publish("3.0")


@pytest.fixture
def messages(built):
    """`messages(steps)` are those of the doubts about a Dockerfile. Its files are in `in/`."""

    def of(steps, **options):
        files = {f"in/{name}": text for name, text in FILES.items()}
        return [doubt.message for doubt in built(steps, files, **options).doubts()]

    return of


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f"{INSTALL} &", "may or may not replace vLLM"),
        (f"{INSTALL} & patcher apply; wait", "may or may not replace vLLM"),
        ("RUN cd /tmp && sleep 1 & sed -i s/1/2/ core.py", "changes files with `sed`"),
        ("RUN patcher apply &", "may not run `patcher apply`"),
        ("RUN bash -c '(cp /a.py SITE/vllm/ &)'", "changes files with `cp`"),
    ],
)
def test_a_change_in_the_background_is_a_doubt(messages, steps, message):
    [found] = messages(steps)

    assert message in found


@pytest.mark.parametrize(
    "steps",
    [
        "RUN hf download a/b & hf download a/c & wait\nRUN patcher apply",
        "RUN cd /tmp && wget https://a.test/a & pip install numpy & wait; rm -rf /tmp/a",
        "RUN echo 'a & b' && patcher apply > /log 2>&1",
        "RUN hf download a/b & wait && patcher apply",
    ],
)
def test_other_work_in_the_background_asks_nothing(messages, steps):
    assert messages(steps) == []
