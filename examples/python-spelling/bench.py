import os
import random
import string

from spelling import suggest_words

for case_id in os.environ.get("SCIENCE_AGENT_SHARDS", "0").split(","):
    generator = random.Random(int(case_id))
    lengths = generator.choices(range(6, 15), k=500)
    dictionary = ["".join(generator.choices(string.ascii_lowercase, k=length)) for length in lengths]
    for word in generator.sample(dictionary, 5):
        index = generator.randrange(len(word))
        # A wrong answer fails the benchmark, however fast it is.
        assert suggest_words(f"{word[:index]}?{word[index + 1 :]}", dictionary, 1) == [word]
