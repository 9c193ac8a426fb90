"""Writes the LLVM IR of kernels."""

from __future__ import annotations

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen.builder import IRBuilder
from opgraph.backends.cpu.codegen.columns import Columns
from opgraph.backends.cpu.codegen.frame import Reach, Style, Variant
from opgraph.backends.cpu.codegen.interleave import Interleave
from opgraph.backends.cpu.codegen.product import Product
from opgraph.backends.cpu.codegen.rows import Rows
from opgraph.backends.cpu.codegen.scatter import Check, Scatter
from opgraph.backends.cpu.codegen.transpose import Transpose
from opgraph.backends.cpu.codegen.winograd import Winograd
from opgraph.backends.cpu.native.llvm import Processor

_WRITERS: dict[Style, type[Rows | Columns | Product | Winograd | Scatter | Check]] = {
    Style.ROWS: Rows,
    Style.COLUMNS: Columns,
    Style.PRODUCT: Product,
    Style.WINOGRAD: Winograd,
    Style.SCATTER: Scatter,
    Style.CHECK: Check,
}


def kernel_text(body: KernelBody, variant: Variant, target: Processor) -> str:
    b = IRBuilder(target)
    if variant.style is Style.TRANSPOSE:
        (Interleave if variant.period else Transpose)(b, body, variant).write()
    else:
        _WRITERS[variant.style](b, body, variant).write()
    if variant.reach is Reach.STREAM:
        b.do("call void @llvm.x86.sse.sfence()" if target.is_x86 else "fence release")
    return b.text()
