"""`patcher watch`: unload a server's least recently used model when memory runs short."""
