"""Small wheels shaped like vLLM's: a few sources around a binary that dwarfs them."""

import io
import random
import zipfile

BINARY = random.Random(0).randbytes(400_000)
SOURCES = {"vllm/__init__.py": b"", "vllm/engine.py": b"BLOCK = 16\n"}
TEMPLATE = "vllm/chat.jinja"


def wheel_name(version, tag="cp38-abi3-manylinux1_ppc64le"):
    return f"vllm-{version}-{tag}.whl"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for path, data in files.items():
            archive.writestr(zipfile.ZipInfo(path), data, method)
    return buffer.getvalue()


def dist_info(version):
    folder = f"vllm-{version}.dist-info"
    return {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n".encode(),
        f"{folder}/RECORD": b"vllm/__init__.py,,\n",
    }


def wheel(version, sources=None):
    data = {"vllm/_C.abi3.so": BINARY, TEMPLATE: b"{{ text }}"}
    return zipped(SOURCES | (sources or {}) | data | dist_info(version))
