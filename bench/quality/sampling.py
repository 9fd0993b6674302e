"""The two simplest searches, with the shortest prompts that work.

Usage: sampling.py best-of-n|independent BASE_URL STATEMENT, beside seed.py and evaluator.py.
It runs until it is killed.
"""

import json
import re
import sys
from pathlib import Path
from urllib.request import Request, urlopen

sys.path.insert(0, ".")
from evaluator import evaluate

SAMPLE_COUNT = 5
EDIT_GOAL = """Improve it. Answer with SEARCH/REPLACE blocks:
<<<<<<< SEARCH
lines of the program
=======
their replacement
>>>>>>> REPLACE"""
DESIGN_GOAL = "Design a better one from scratch. Answer with a rewrite in one fenced block."
EDIT_PATTERN = re.compile(r"<<<<<<< SEARCH\n(.*?)\n=======\n(.*?)\n>>>>>>> REPLACE", re.DOTALL)
BLOCK_PATTERN = re.compile(r"```\w*\n(.*?)```", re.DOTALL)

method, base_url, statement = sys.argv[1:]


def score_program(program: str) -> tuple[float, str]:
    Path("candidate.py").write_text(program)
    return evaluate("candidate.py")["combined_score"], program


def sample_child(score: float, program: str, goal: str) -> tuple[float, str]:
    prompt = f"{statement}\n# Current Program\n```python\n{program}```\nScore: {score:.4f}\n{goal}"
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
    with urlopen(Request(f"{base_url}/chat/completions", body)) as response:
        text = json.load(response)["choices"][0]["message"]["content"] or ""
    edits = EDIT_PATTERN.findall(text)
    for search, replacement in edits:
        program = program.replace(search, replacement, 1)
    return score_program(program if edits else (BLOCK_PATTERN.findall(text) or [program])[-1])


best = score_program(Path("seed.py").read_text())
while True:
    if method == "independent":
        sample_child(*best, DESIGN_GOAL)
    else:
        best = max(best, *(sample_child(*best, EDIT_GOAL) for _ in range(SAMPLE_COUNT)))
