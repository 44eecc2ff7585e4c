"""A changed kernel source beside a prebuilt binary is a doubt."""

import pytest

from tests.memory import Memory, patch


def doubts(source, *others):
    target = Memory({source: "size = 16\n"} | dict.fromkeys(others, ""))
    edit = {"file": source, "find_text": "16", "replace": "32"}
    outcome = target.apply(patch("p", edit))["p"]
    assert outcome.state in ("pending", "unsure")
    return [doubt.message for doubt in outcome.problems]


@pytest.mark.parametrize(
    ("source", "binary"),
    [
        ("vllm/kernels/gemm.cu", "vllm/kernels/_C.so"),
        ("aiter_meta/csrc/gemm.cu", "aiter/jit/module_gemm.so"),
        ("flashinfer/data/include/gemm.cuh", "flashinfer_jit_cache/gemm_sm90.so"),
    ],
)
def test_the_doubt_names_the_source_and_the_likeliest_binary(source, binary):
    unrelated = binary.partition("/")[0] + "/a/other.so"
    (message,) = doubts(source, unrelated, binary)
    assert source in message and binary in message


def test_a_source_that_is_always_compiled_at_run_time_and_a_python_file_get_none():
    assert doubts("flashinfer/data/gemm.cu", "vllm/_C.so") == []
    assert doubts("vllm/m.py", "vllm/_C.so") == []
