def value():
    return 0.25
