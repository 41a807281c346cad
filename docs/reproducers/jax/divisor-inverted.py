"""XLA multiplies by the reciprocal of a constant divisor, even if that overflows."""

import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")

x, divisor = np.float16([2**-14]), np.float16(2**-17)
seen = jax.jit(lambda x: x / divisor)(x)
assert seen == 8, f"the quotient is {seen}, and should be 8"
