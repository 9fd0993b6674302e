def value():
    return 0.5
