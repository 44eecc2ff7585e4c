"""A small vLLM with one fault, and patches with tests for it."""

from textwrap import dedent

from tests.files import write, write_patch

FAULTY = "def size():\n    return 16\n"
FIX = {"file": "vllm/m.py", "find": "return 16", "replace": "return 64"}
TEST = "from vllm.m import size\nassert size() == 64, size()\n"


class Recipe:
    def __init__(self, cli, folder):
        self.cli = cli
        self.folder = folder
        self.patches = folder / "patches"
        self.site = folder / "site"
        self.install(
            {
                "vllm/__init__.py": "",
                "vllm/m.py": FAULTY,
                "vllm-0.31.0.dist-info/METADATA": "Name: vllm\nVersion: 0.31.0\n",
                "vllm-0.31.0.dist-info/RECORD": "vllm/__init__.py,,\n",
            }
        )

    def install(self, files):
        write(self.site, files)

    def patch(self, test=TEST, edit=FIX, name="fix", **keys):
        folder = write_patch(self.patches, name, edit, **keys)
        if test is not None:
            write(folder, {"test.py": dedent(test)})
        return folder

    def run(self, command, *arguments):
        return self.cli(command, *arguments, "--target", self.site)

    def test(self, *arguments):
        return self.run("test", *(arguments or ["fix"]))

    def verdicts(self, *arguments):
        """Return the exit code, and each patch's verdict."""
        ran = self.test(*(arguments or ["fix"]), "--json")
        assert ran.code in (0, 1), ran.err
        return ran.code, {patch["id"]: patch["test"] for patch in ran.json["patches"]}

    def verdict(self, *options):
        code, verdicts = self.verdicts("fix", *options)
        return code, verdicts["fix"]
