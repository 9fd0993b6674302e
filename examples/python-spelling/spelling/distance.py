def compute_edit_distance(first: str, second: str) -> int:
    """Returns the fewest insertions, deletions and substitutions that turn `first` into `second`."""
    table = {}
    for row in range(len(first) + 1):
        for column in range(len(second) + 1):
            if row == 0 or column == 0:
                table[row, column] = row + column
            else:
                table[row, column] = min(
                    table[row - 1, column] + 1,
                    table[row, column - 1] + 1,
                    table[row - 1, column - 1] + (first[row - 1] != second[column - 1]),
                )
    return table[len(first), len(second)]
