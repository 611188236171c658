"""Judges each operator or module of a running PyTorch model, on its own real inputs."""
