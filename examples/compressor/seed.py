"""A context-mixing compressor: a few models predict each bit, and an arithmetic coder writes it."""

import math

# EVOLVE-BLOCK-START
ORDERS = (0, 1, 2)  # The context length of each model, in bytes.
INITIAL_WEIGHT = 0.3
MIXER_RATE = 0.02
COUNT_OFFSET = 2.0  # A context's n-th bit moves its probability by 1 / (n + COUNT_OFFSET) of the error,
SLOWEST_RATE = 0.02  # but by no less than this.
MAX_STRETCH = 8.0


class Model:
    """Mixes the predictions of the contexts by online logistic regression."""

    def __init__(self) -> None:
        self.tables = [{} for _ in ORDERS]
        self.weights = [INITIAL_WEIGHT for _ in ORDERS]

    def start_byte(self, history: bytes) -> None:
        contexts = [bytes(history[-order:]) if order else b"" for order in ORDERS]
        self.trees = [table.setdefault(context, {}) for table, context in zip(self.tables, contexts)]
        self.prefix = ""

    def predict(self) -> float:
        """The probability that the next bit is set."""
        self.states = [tree.get(self.prefix, (0.5, 0)) for tree in self.trees]
        self.inputs = [math.log(p / (1 - p)) for p, _ in self.states]
        stretch = sum(weight * x for weight, x in zip(self.weights, self.inputs))
        self.mixed = 1 / (1 + math.exp(-max(-MAX_STRETCH, min(MAX_STRETCH, stretch))))
        return self.mixed

    def update(self, bit: bool) -> None:
        error = (bit - self.mixed) * MIXER_RATE
        self.weights = [weight + error * x for weight, x in zip(self.weights, self.inputs)]
        target = 0.998 if bit else 0.002
        for tree, (p, count) in zip(self.trees, self.states):
            rate = max(SLOWEST_RATE, 1 / (count + COUNT_OFFSET))
            tree[self.prefix] = (p + (target - p) * rate, count + 1)
        self.prefix += "1" if bit else "0"


# EVOLVE-BLOCK-END


class Interval:
    """The state of a 32-bit binary arithmetic coder."""

    def __init__(self) -> None:
        self.low, self.high = 0, 0xFFFFFFFF

    def split(self, probability: float) -> int:
        return min(self.low + int((self.high - self.low) * probability), self.high - 1)

    def narrow(self, middle: int, bit: bool) -> bytearray:
        """Narrows the interval to the side of `middle` that `bit` selects, and returns the final bytes."""
        self.low, self.high = (self.low, middle) if bit else (middle + 1, self.high)
        settled = bytearray()
        while not (self.low ^ self.high) & 0xFF000000:
            settled.append(self.low >> 24)
            self.low = self.low << 8 & 0xFFFFFFFF
            self.high = self.high << 8 & 0xFFFFFFFF | 0xFF
        return settled


def compress(text: bytes) -> bytes:
    model, interval = Model(), Interval()
    packed = bytearray(len(text).to_bytes(4, "big"))
    for position, byte in enumerate(text):
        model.start_byte(text[:position])
        for digit in f"{byte:08b}":
            packed += interval.narrow(interval.split(model.predict()), digit == "1")
            model.update(digit == "1")
    return bytes(packed) + interval.low.to_bytes(4, "big")


def decompress(packed: bytes) -> bytes:
    model, interval = Model(), Interval()
    text, position = bytearray(), 4
    for _ in range(int.from_bytes(packed[:position], "big")):
        model.start_byte(text)
        for _ in range(8):
            middle = interval.split(model.predict())
            bit = int.from_bytes(packed[position : position + 4], "big") <= middle
            position += len(interval.narrow(middle, bit))
            model.update(bit)
        text.append(int(model.prefix, 2))
    return bytes(text)
