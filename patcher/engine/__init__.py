"""The planner: from a target and a selection of patches to states and new bytes.

Start reading at `plan.py`. Nothing here reads or writes a disk.
"""
