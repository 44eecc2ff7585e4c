"""An install on this machine: the only kind of target that can be written."""
