import re

SECONDS = {"s": 1, "m": 60, "h": 3600}


def parse_duration(text):
    match = re.fullmatch(r"(\d+)([smh])", text)
    if not match:
        raise ValueError(f"not a duration: {text!r}")
    return int(match[1]) * SECONDS[match[2]]
