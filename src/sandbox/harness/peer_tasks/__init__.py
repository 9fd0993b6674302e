"""Evaluators that call another tool's evaluator, and report in this project's form."""
