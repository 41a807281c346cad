"""Rewrites of matrix products."""

from graphcert_tools.mutants.rewriting import Editor, attribute, rewrite


@rewrite("patterns/transpose-into-gemm", perm_unread="Any Transpose before a MatMul is transA.")
def transpose_into_gemm(m: Editor) -> None:
    for transpose, product in m.chains("Transpose", "MatMul"):
        operands = [transpose.input[0], product.input[1]]
        fits = all(len(m.dims(x) or ()) == 2 and m.dtype(x) == "float32" for x in operands)
        swaps = attribute(transpose, "perm", [1, 0]) == [1, 0]
        if fits and m.opset >= 11 and m.checks("perm_unread", swaps):
            m.replace(product, "Gemm", operands, transA=1)
