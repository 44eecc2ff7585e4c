"""`patcher test`: run each patch's test with and without it, on copies of the target."""
