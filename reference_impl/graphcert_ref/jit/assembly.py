"""Writes one function of LLVM IR. Every kernel is `void name(i64 *arguments)`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count


class Function:
    def __init__(self) -> None:
        self._numbers = count()
        self._declarations: dict[str, None] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return name

    def call(self, result: str, intrinsic: str, *operands: tuple[str, str], flags: str = "") -> str:
        """Operands are (type, value)."""
        types = ", ".join(type for type, _ in operands)
        self._declarations[f"declare {result} @{intrinsic}({types})"] = None
        call = f"call {flags} {result} @{intrinsic}({', '.join(map(' '.join, operands))})"
        if result != "void":
            return self.let(call)
        self.do(call)
        return ""

    def variable(self, type: str, initial: str) -> str:
        """A slot on the stack, which LLVM turns into a register."""
        slot = f"%v{next(self._numbers)}"
        self._slots.append(f"{slot} = alloca {type}")
        self.do(f"store {type} {initial}, ptr {slot}")
        return slot

    def word(self, position: int | str, table: str = "%arguments", type: str = "i64") -> str:
        address = self.let(f"getelementptr i64, ptr {table}, i64 {position}")
        return self.let(f"load {type}, ptr {address}")

    def moved(self, pointer: str, steps: str, stride: str) -> str:
        return self.let(
            f"getelementptr i8, ptr {pointer}, i64 {self.let(f'mul i64 {steps}, {stride}')}"
        )

    def label(self) -> str:
        """Start a block that `when` can come back to."""
        name = f"b{next(self._numbers)}"
        self.do(f"br label %{name}\n{name}:")
        return name

    @contextmanager
    def when(self, condition: str, then_go_to: str | None = None) -> Iterator[None]:
        taken, after = (f"b{next(self._numbers)}" for _ in range(2))
        self.do(f"br i1 {condition}, label %{taken}, label %{after}\n{taken}:")
        yield
        self.do(f"br label %{then_go_to or after}\n{after}:")

    @contextmanager
    def loop(self, stop: str, step: int = 1, start: str = "0") -> Iterator[str]:
        counter = self.variable("i64", start)
        top = self.label()
        index = self.let(f"load i64, ptr {counter}")
        with self.when(self.let(f"icmp slt i64 {index}, {stop}"), then_go_to=top):
            yield index
            self.do(f"store i64 {self.let(f'add nsw i64 {index}, {step}')}, ptr {counter}")

    def text(self, name: str) -> str:
        head = f"define void @{name}(ptr %arguments) nounwind {{"
        return "\n".join([*self._declarations, head, *self._slots, *self._lines, "ret void\n}"])
