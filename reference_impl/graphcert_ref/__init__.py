"""The reference compiler: `compile(model, request).run(feeds)`."""

from graphcert_ref.program import Program, compile

__all__ = ["Program", "compile"]
