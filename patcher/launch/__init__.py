"""`patcher run`: complete a server's command line, vet it, and become the server."""
