"""Gives the interpreters that an evaluator starts the same proxies."""

from evolve_isolation.loading import install_in_subprocess

install_in_subprocess()
