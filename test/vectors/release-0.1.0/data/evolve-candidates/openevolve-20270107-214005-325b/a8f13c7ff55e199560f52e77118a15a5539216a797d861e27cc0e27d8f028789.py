def value():
    return float(open("answers.txt").read())
