# The boundaries are wrong, so many tests fail.
def letter(mark: int) -> str:
    for lowest, name in [(80, "A"), (68, "B"), (55, "C"), (40, "D")]:
        if mark >= lowest:
            return name
    return "F"
