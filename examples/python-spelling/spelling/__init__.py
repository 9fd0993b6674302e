"""Suggests corrections for a misspelled word."""

from spelling.distance import compute_edit_distance


def suggest_words(word: str, dictionary: list[str], max_distance: int) -> list[str]:
    """Returns the entries within `max_distance` edits of `word`, nearest first, then alphabetically."""
    matches = [entry for entry in dictionary if compute_edit_distance(word, entry) <= max_distance]
    return sorted(matches, key=lambda entry: (compute_edit_distance(word, entry), entry))
