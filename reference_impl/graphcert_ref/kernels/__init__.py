"""Array algorithms behind the larger operators. They know numpy, and nothing of the IR."""
