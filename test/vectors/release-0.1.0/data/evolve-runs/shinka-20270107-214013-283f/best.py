def value():
    return 0.3
