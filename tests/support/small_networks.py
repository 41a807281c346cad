"""A transformer encoder in ONNX's text form, with its loss and one batch."""

import numpy as np
from onnx_text import floats, model

_LENGTH, _WIDTH, _HEADS, _HIDDEN = 64, 32, 4, 128
_LAYER = """
    q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#)
    qh# = Reshape(q#, heads) kh# = Reshape(k#, heads) vh# = Reshape(v#, heads)
    qt# = Transpose<perm = [0, 2, 1, 3]>(qh#) kt# = Transpose<perm = [0, 2, 3, 1]>(kh#)
    vt# = Transpose<perm = [0, 2, 1, 3]>(vh#)
    s# = MatMul(qt#, kt#) p# = Softmax(s#) a# = MatMul(p#, vt#)
    at# = Transpose<perm = [0, 2, 1, 3]>(a#) m# = Reshape(at#, flat)
    r# = Add(x#, m#) n# = LayerNormalization(r#, scale#)
    up# = Transpose(wu#) u# = MatMul(n#, up#) b# = Add(u#, bias#) h# = Gelu(b#)
    d# = MatMul(h#, wd#) x@ = Add(n#, d#)
"""
_WEIGHTS = dict.fromkeys(("wq", "wk", "wv"), (_WIDTH, _WIDTH))
_WEIGHTS |= dict.fromkeys(("wu", "wd"), (_HIDDEN, _WIDTH))
_WEIGHTS |= {"scale": (_WIDTH,), "bias": (_HIDDEN,)}


def encoder(layers, batch):
    body = "".join(_LAYER.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
    body += f"e = Mul(x{layers}, x{layers}) loss = ReduceMean<keepdims = 0>(e)"
    weights = {
        f"{name}{layer}": floats(*shape, seed=10 * layer + seed) / 4
        for layer in range(layers)
        for seed, (name, shape) in enumerate(_WEIGHTS.items())
    }
    shapes = {"heads": np.array([0, 0, _HEADS, -1]), "flat": np.array([0, 0, -1])}
    text = f"g (float[{batch},{_LENGTH},{_WIDTH}] x0) => (loss) {{ {body} }}"
    return model(text, opset=20, **weights, **shapes), {"x0": floats(batch, _LENGTH, _WIDTH)}
