"""The command line: each command's options, and its exit code."""
