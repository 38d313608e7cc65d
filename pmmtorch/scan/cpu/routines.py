"""The decorators of the functions that kernels are made of.

Numba optimises each function together with all that it calls, and emits machine code for the lot, so a
helper five calls deep is compiled five times. Ours are only ever called by a kernel. They stay LLVM IR
until that kernel links them, and are compiled once, with it.
"""

from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Fragment(JITCodeLibrary):
    """If Numba stops calling this method, kernels stay the same and only take longer to compile."""

    def _optimize_final_module(self) -> None:
        kept, emitted = self._final_module.clone(), self._final_module
        for module, linkage in ((kept, "linkonce_odr"), (emitted, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage
        self._shared_module = kept


class _FragmentCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


_OPTIONS: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
routine: Any = numba.njit(pipeline_class=_FragmentCompiler, **_OPTIONS)
inline: Any = numba.njit(pipeline_class=_FragmentCompiler, forceinline=True, **_OPTIONS)
