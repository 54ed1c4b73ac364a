"""Runs other projects' tests under `accelerate`."""
