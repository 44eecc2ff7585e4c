"""Errors that ty alone would miss, and right code that it takes for an error."""

import pytest

from tests.checks.test_types import PACKAGE, planned
from tests.memory import FILE, patch, source

MODELS = source("""
    import functools
    from typing import Protocol
    import msgspec
    import torch
    from pydantic import BaseModel, ConfigDict
    from vllm.tracing import instrument

    class Params(msgspec.Struct, omit_defaults=True):
        n: int
        stop: list = msgspec.field(default_factory=list)

    class Tool(BaseModel):
        name: str

    class Request(BaseModel):
        model_config = ConfigDict(extra="allow")

    class Settings:
        autotune: bool = None  # type: ignore[assignment]
        tools: list[Tool] | None = None

        @functools.cache
        def size(self): ...

    class Shared(BaseModel):
        model_config = SETTINGS

    class Tokenizer(Protocol):
        vocab_size: int

    def tokenizer() -> Tokenizer: ...

    @cute.struct
    class Storage: ...

    @functools.cache
    def cached(a): ...

    @torch.inference_mode()
    @instrument(span_name="Load")
    def traced(a): ...

    @unknown
    def changed(a): ...
""")
HEAD = source("""
    from vllm import lib
    from vllm.models import Params, Request, Settings, Tool, cached, changed, traced
    from vllm.platforms import current_platform

    def step(params: Params, tool: Tool, request: Request, settings: Settings, base: lib.Base):
""")


def with_code(code, body="pass"):
    """Plan to put some code in the place of `pass`, in a function with some body."""
    module = HEAD + "".join(f"    {line}\n" for line in body.splitlines())
    files = PACKAGE | {"vllm/models.py": MODELS, FILE: module}
    return planned(patch("p", {"find": "pass", "replace": code}), files=files)[0]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("params.best_of", "reads `params.best_of`, which Params does not have"),
        ("Params(1, best_of=2)", "calls `Params` wrongly: argument `best_of`"),
        ("Params()", "calls `Params` wrongly: no argument provided"),
        ("tool.strict", "reads `tool.strict`, which Tool does not have"),
        ("cached(1, b=2)", "calls `cached` wrongly: argument `b`"),
        ("traced(1, b=2)", "calls `traced` wrongly: argument `b`"),
    ],
)
def test_a_library_s_base_class_or_decorator_hides_no_error(code, message):
    found = with_code(code)
    assert found.state == "drifted"
    assert found.detail.startswith(f"the new code {message}")


def test_an_annotation_that_may_mean_a_class_does_not_forbid_a_call():
    body = "def exporter() -> Settings: ...\npass"
    assert with_code("exporter()(prefix=1)", body).detail == ""


def test_a_field_that_holds_an_object_is_not_a_getter():
    body = "class Holder:\n    settings: Settings\npass"
    assert with_code("Holder().settings()", body).state == "drifted"


def test_what_those_libraries_provide_passes():
    found = with_code(
        source("""
            print(Params(1).stop, Params(n=1, stop=[]), params.__struct_fields__)
            print(Tool(name="a", ignored=1).model_dump())
            print(tool.__pydantic_extra__, Tool.model_fields)
            print(cached(1), cached.cache_clear(), cached.cache_info(), cached.__wrapped__)
            print(changed(1, b=2), settings.size.cache_clear(), settings.size.__wrapped__)
        """)
    )
    assert (found.state, found.detail) == ("pending", "")


def test_a_field_that_a_client_may_send_is_a_warning():
    found = with_code("request.tenant")
    assert found.state == "pending"
    assert found.detail.endswith("but Request makes attributes as it runs")


@pytest.mark.parametrize(
    "body",
    [
        "if settings.autotune is None:\n    pass",
        "if tool is None:\n    pass",
        "if base is None:\n    pass",
        "if settings.autotune is not None:\n    return\npass",
    ],
)
def test_code_that_runs_only_if_an_annotation_is_wrong_is_checked(body):
    assert with_code("settings.gone", body).state == "drifted"


def test_a_type_that_was_asserted_under_a_test_for_none_holds_later():
    body = source("""
        found: lib.Base | None = changed(1)
        if found is not None:
            assert isinstance(found, Tool)
        if found is None:
            return
        pass
    """)
    assert with_code("found.name", body).detail == ""


def test_a_value_that_was_tested_for_none_passes():
    body = "found = changed(1) if base else None\nif found is not None:\n    pass"
    assert with_code("found.of_another_library", body).detail == ""


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    pass\nexcept Exception:\n    print()",
        "if hasattr(tool, 'other'):\n    pass",
        "if lib.LIMIT > version:\n    return\npass",
    ],
)
def test_a_guard_of_upstreams_does_not_excuse_new_code(body):
    assert with_code("base.gone", body).state == "drifted"
    assert with_code("lib.div(1, 2, 3)", body).state == "drifted"


@pytest.mark.parametrize(
    "body",
    ["try:\n    pass\nexcept AttributeError:\n    print()", "if hasattr(base, 'other'):\n    pass"],
)
def test_a_guard_of_upstreams_counts_if_it_names_the_error_or_the_object(body):
    assert with_code("base.gone", body).state == "pending"


@pytest.mark.parametrize(
    ("handler", "state"),
    [
        ("except Exception as error:\n    raise OSError from error", "drifted"),
        ("except Exception:\n    print()", "drifted"),
        ("except AttributeError:\n    raise OSError('needs a newer release')", "pending"),
    ],
)
def test_only_a_handler_that_names_the_error_expects_it(handler, state):
    assert with_code(f"try:\n    base.gone\n{handler}").state == state


def test_a_name_that_no_platform_has_is_noticed_though_the_patch_reads_it_twice():
    module = "from vllm.platforms import current_platform\ndef f():\n    pass\n"
    edit = {"find": "pass", "replace": "current_platform.is_quantum()"}
    twice = patch("p", edit, {**edit, "file": "vllm/second.py"})
    (found,) = planned(twice, files=PACKAGE | {FILE: module, "vllm/second.py": module})
    assert len(found.problems) == 2


def test_a_name_that_the_patch_gives_to_a_platform_passes():
    defines = {
        "file": "vllm/platforms.py",
        "scope": "Platform",
        "append": "def is_quantum(self): ...",
    }
    reads = {"find": "pass", "replace": "current_platform.is_quantum()"}
    assert planned(patch("p", defines, reads))[0].detail == ""


@pytest.mark.parametrize(
    "code",
    [
        'load = getattr(base, "weight_loader", lib.div)\nload(1, 2, shard_id=3)',
        'getattr(base, "weight_loader", lib.div)(1, 2, 3)',
        "value = changed(1) if base else None\nif value is not None:\n    type(value)(1, 2)",
    ],
)
def test_a_fallback_is_not_taken_for_the_function_that_is_called(code):
    assert with_code(code).detail == ""


@pytest.mark.parametrize(
    ("code", "doubt"),
    [
        (
            "try:\n    from plugin import div\nexcept ImportError:\n    from vllm.lib import div\n"
            "div(1, 2, 3)",
            "`div` is bound in several places",
        ),
        ("tokenizer().unk_token_id", "Tokenizer is a protocol, and the value may have more"),
        ("Shared().tenant", "Shared makes attributes as it runs"),
        ("Storage().size_in_bytes", "`@struct` may add it"),
    ],
)
def test_a_value_that_may_be_more_than_its_type_says_is_a_warning(code, doubt):
    found = with_code(f"from vllm.models import Shared, Storage, tokenizer\n{code}")
    assert found.state == "pending"
    assert found.detail.endswith(f"but {doubt}")


@pytest.mark.parametrize("code", ["base.autotune", "base.run(1, slow=True)"])
@pytest.mark.parametrize(("value", "state"), [("changed(1)", "pending"), ("None", "drifted")])
def test_an_annotation_that_upstream_overrules_proves_nothing(code, value, state):
    body = f"if tool.name:\n    base = {value}  # type: ignore[assignment]\n    return\npass"
    assert with_code(code, body).state == state


@pytest.mark.parametrize(
    ("method", "state"),
    [
        ('refill(self, "scale", 1)', "pending"),
        ('for name, value in (\n    ("scale", 1),\n):\n    refill(self, name, value)', "pending"),
        ('shapes = {\n    "scale": 1,\n}\nregister_all(self, shapes)', "pending"),
        ('print("scale", self)', "drifted"),
    ],
)
def test_an_attribute_that_a_helper_sets_by_its_name_is_not_refused(method, state):
    body = "".join(f"        {line}\n" for line in method.splitlines())
    module = f"class Layer:\n    def load(self):\n{body}    def step(self):\n        pass\n"
    edit = patch("p", {"find": "pass", "replace": "self.scale"})
    assert planned(edit, files=PACKAGE | {FILE: module})[0].state == state


@pytest.mark.parametrize(
    ("code", "body"),
    [
        ("settings.tools[0].gone", "if settings.tools is not None:\n    pass"),
        ("settings.tools[0].gone", "if settings.tools is None:\n    return\npass"),
        ("type(base).run(base, 1, slow=True)", "pass"),
        ("from vllm.lib import div\ndiv(1, 2, 3)", "if base:\n    from vllm.lib import div\npass"),
        ("base.gone", "if tool.name:\n    base = changed(1)  # type: ignore\n    return\npass"),
    ],
)
def test_what_only_looks_like_an_excuse_is_none(code, body):
    assert with_code(code, body).state == "drifted"


def test_upstreams_test_of_an_object_counts_for_a_call_of_its_method():
    found = with_code("base.run(1, slow=True)", "if hasattr(base, 'other'):\n    pass")
    assert found.detail.endswith("but a test may keep it from running")
