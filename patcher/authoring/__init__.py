"""Write patches for their authors: `new` and `rebase`."""
