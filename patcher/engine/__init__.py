"""Sources and patches in, states and new bytes out. Knows nothing of vLLM or of disks."""
