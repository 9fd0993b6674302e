def f(a: list[float]) -> float:
    b = sorted(a)
    return (b[(len(b) - 1) // 2] + sorted(a)[len(b) // 2]) / 2
