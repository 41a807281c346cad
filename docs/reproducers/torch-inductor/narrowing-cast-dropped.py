"""Inductor drops a cast to bfloat16 and back, so nothing is rounded. Eager torch rounds."""

import torch


def rounded(x):
    return x.to(torch.bfloat16).to(torch.float32)


seen = torch.compile(rounded)(torch.tensor([257.0])).item()
assert seen == 256, f"the result is {seen}, and should be 256"
