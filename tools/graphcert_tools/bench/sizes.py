"""The sizes of the benchmarks' networks, for the frameworks that each write them out."""

from typing import NamedTuple

LEARNING_RATE = 0.01
F1_SHAPE = (1, 4, 32, 32)
F1_BLOCKS = 8


class Encoding(NamedTuple):
    layers: int
    width: int
    heads: int
    hidden: int
    batch: int
    length: int


ENCODERS = {
    "encoder": Encoding(6, 384, 12, 1536, 16, 128),
    "encoder-long": Encoding(4, 256, 4, 1024, 3, 1000),
    "encoder-deep": Encoding(24, 128, 4, 512, 10, 50),
}
