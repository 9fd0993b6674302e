import unittest

from spelling import suggest_words
from spelling.distance import compute_edit_distance


class SpellingTest(unittest.TestCase):
    def test_edit_distance(self):
        cases = [("", "", 0), ("", "abc", 3), ("kitten", "sitting", 3), ("ab", "ba", 2), ("été", "ete", 2)]
        for first, second, expected in cases:
            self.assertEqual(compute_edit_distance(first, second), expected)
            self.assertEqual(compute_edit_distance(second, first), expected)

    def test_suggestions_are_sorted_by_distance_then_alphabetically(self):
        dictionary = ["coast", "cut", "cart", "dog", "cat", "at"]
        self.assertEqual(suggest_words("cat", dictionary, 2), ["cat", "at", "cart", "cut", "coast"])

    def test_a_zero_distance_finds_only_the_word(self):
        self.assertEqual(suggest_words("cat", ["cut", "cat"], 0), ["cat"])
        self.assertEqual(suggest_words("cat", [], 0), [])
