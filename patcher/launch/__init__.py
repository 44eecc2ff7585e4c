"""`patcher run`: complete a server's command line, check the launch, and start the server."""
