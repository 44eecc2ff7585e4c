"""`python -m patcher`."""

from patcher.cli.main import main

main()
