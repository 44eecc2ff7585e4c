"""A Dockerfile as a target: the install that `patcher apply` would meet in its build."""
