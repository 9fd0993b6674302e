# The search changes only the code between the two markers.
# EVOLVE-BLOCK-START
def force(gap: float, speed: float) -> float:
    return 0.5 * gap - 0.1 * speed


# EVOLVE-BLOCK-END
