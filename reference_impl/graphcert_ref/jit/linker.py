"""Compiles functions for this processor, keeps them on disk, and loads them."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from graphcert.interface.files import cached_bytes
from graphcert_ref.jit.assembly import Function

_lock = threading.Lock()


def address_of(key: Hashable, write: Callable[[], Function]) -> int:
    """`repr(key)` must decide all that `write` writes."""
    with _lock:
        return _linker().address_of(key, write)


@cache
def has_wide_vectors() -> bool:
    return bool(llvm.get_host_cpu_features().get("avx512f"))


class _Linker:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        self._machine = target.create_target_machine(cpu, features, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
        self._context = _digest(repr((sources, cpu, features, llvm.llvm_version_info)).encode())
        self._addresses: dict[Hashable, int] = {}

    def address_of(self, key: Hashable, write: Callable[[], Function]) -> int:
        if key not in self._addresses:
            name = "kernel_" + _digest(self._context + repr(key).encode()).hex()[:32]
            code = cached_bytes("kernels", name, lambda: self._compile(write().text(name)))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[key] = self._engine.get_function_address(name)
        return self._addresses[key]

    def _compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        # The code is vectorised already, so a few cheap passes do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        options = llvm.create_pipeline_tuning_options()
        passes.run(module, llvm.create_pass_builder(self._machine, options))
        return bytes(self._machine.emit_object(module))


_linker = cache(_Linker)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
