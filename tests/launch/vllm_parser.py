"""Runs in the rig's Python: what vLLM's own parser makes of each command line on stdin."""

import contextlib
import io
import json
import sys

from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))


def parse(arguments):
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        return vars(parser.parse_args(["serve", "M", *arguments]))


with open(sys.argv[1], "w") as results:
    json.dump(list(map(parse, json.load(sys.stdin))), results, default=str)
