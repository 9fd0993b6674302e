"""Define force(gap, speed): the force to apply to a cart that is `gap` meters before its target and moves at
`speed` m/s. The force is clamped to [-10, 10]. The score is the mean of 1 / (1 + |gap|) over 5 seconds."""

# The model's prompt includes the docstring above, but no code from this file.
import json
import os

import candidate

STEPS = 50
STEP_SECONDS = 0.1


def simulate(gap: float, wind: float) -> float:
    speed = proximity = 0.0
    for _ in range(STEPS):
        force = min(max(candidate.force(gap, speed), -10), 10)
        speed += (force + wind) * STEP_SECONDS
        gap -= speed * STEP_SECONDS
        proximity += 1 / (1 + abs(gap))
    return proximity / STEPS


# Case ids are integers. Derive a different problem instance from each.
cases = [int(case) for case in os.environ["SCIENCE_AGENT_SHARDS"].split(",")]
scores = [simulate(2 + case % 7, case % 5 - 2) for case in cases]
# "error" is sent to the model as feedback, even if the result is valid.
feedback = f"By case: {[round(score, 2) for score in scores]}"
with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:
    json.dump({"valid": True, "metrics": {"score": sum(scores) / len(scores)}, "error": feedback}, file)
