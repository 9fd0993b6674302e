"""Runs a candidate in worker processes, and gives its evaluator proxies. See docs/security.md.

The evaluator's side (`loading`, `proxy`, `exports`) trusts nothing that a worker sends.
"""
