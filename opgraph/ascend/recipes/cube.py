"""One product on the cube unit, with the dtypes, formats and kernel that CANN picks for it."""

from __future__ import annotations

import math
from typing import NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.formats import from_format, private_shape, to_format
from opgraph.ascend.recipes.steps import cast, launch
from opgraph.ir import DType, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.families.layout import Contiguous
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.lowering.frames.cube import ALLOW_FP32_DOWN_PRECISION, USE_FP16, USE_FP32_ADD, USE_HF32

_NZ = "FRACTAL_NZ"
_MAX_INNER = 65535  # the longest row that the 910B converts to FRACTAL_NZ as it reads
_V2_OR_V3 = "a rule that CANN does not publish picks {0}V2 or {0}V3 by shape"
_MAY_READ_STRIDES = "the 950 reads some strided factors without the copy before it"
_MUL_OR_CUBE = "for some sizes of batch the 950 takes the cube unit"


def factor_dtype(chip: Chip, mode: int, promoted: DType) -> DType:
    """The type that the cube unit multiplies in, for factors that promote to `promoted`."""
    return promoted if chip.multiplies_float32 and mode != USE_FP16 else dt.float16


class Product(NamedTuple):
    """x @ y. The factors have rank 2 or more, and any layout."""

    chip: Chip
    x: Value
    y: Value
    mode: int  # cubeMathType

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, k and n: the rows of x, its columns, and those of y."""
        return int(self.x.shape[-2]), int(self.x.shape[-1]), int(self.y.shape[-1])

    @property
    def spec(self) -> TensorSpec:
        m, _, n = self.sizes
        batch = dims.broadcast_shapes(self.x.shape[:-2], self.y.shape[:-2])
        return TensorSpec((*batch, m, n), self.x.dtype)

    @property
    def flops(self) -> int:
        return 2 * int(self.spec.size) * self.sizes[1]

    @property
    def has_halves(self) -> bool:
        """Whether the factors share a half type, on a chip that can hand out their float32 sums."""
        return (
            self.x.dtype is self.y.dtype and self.x.dtype.is_half and self.chip.multiplies_float32
        )

    @property
    def factor_dtype(self) -> DType:
        return self.x.dtype if self.has_halves else factor_dtype(self.chip, self.mode, dt.float32)

    @property
    def is_deep(self) -> bool:
        """Whether the older chips share out k among their cores, and so sum in float32."""
        m, k, n = self.sizes
        return not self.chip.multiplies_float32 and k >= 8 * max(m, n)

    def result_dtype(self, wanted: DType) -> DType:
        """The kernel's, for an output of the type `wanted`."""
        can_widen = self.has_halves or not self.chip.multiplies_float32
        return dt.float32 if can_widen and wanted is dt.float32 else self.factor_dtype


def is_transposed(x: Value) -> bool:
    return not x.spec.is_contiguous and swap_last_axes(x).spec.is_contiguous


def as_stored(x: Value) -> Value:
    """The kernels read a transposed factor where it lies. Any other is made contiguous."""
    return Contiguous(swap_last_axes(x) if is_transposed(x) else x)


def matrix_product(product: Product, wanted: DType, bias: Value | None = None) -> Value:
    """The product of two matrices, which has the type `wanted` if the kernel can give it."""
    chip, factors, (m, k, n) = product.chip, product.factor_dtype, product.sizes
    dtype = product.result_dtype(wanted) if bias is None or chip.is_950 else factors
    operands = [as_stored(x).to(factors) for x in (product.x, product.y)]
    biases = [] if bias is None else [_load_bias(product, bias, wanted)]
    if product.y.spec.format == _NZ:
        op, note = ("MatMulV3Nd", "") if chip.is_950 else ("MatMulNdNz", _V2_OR_V3.format("MatMul"))
        spec = product.spec.dense(dtype)
        return _launch(op, [*operands, *biases], spec, True, product, note)
    is_plain = _reads_plain(product) or (chip.is_910b and dtype is not factors)
    if chip.is_910b:
        writes_plain = is_plain or n % 256 == 0
    else:
        writes_plain = is_plain or (chip.is_310p and n % 16 == 0 and product.x.dtype is dt.float16)
    is_balanced = m * k * n < 8e9 and max(m, n) < 50 * min(m, n)
    if product.is_deep and bias is None and (is_plain or is_balanced):
        dtype, writes_plain = dt.float32, is_plain and chip.is_310p
    elif dtype is not factors:
        writes_plain = is_plain
    spec = product.spec.dense(dtype)

    is_outer = k == 1 and is_plain and bias is None and dtype is factors
    if is_outer and (factors is not dt.bfloat16 or (chip.is_910b and n <= 4000 and m * n >= 10000)):
        return launch("Mul", *operands, out=spec)
    if chip.is_950 or (chip.is_910b and _always_takes_v3(product, dtype, is_plain, writes_plain)):
        op, note = "MatMulV3Nd", _strided_note(product)
    elif chip.is_910b and is_plain:
        op, note = "MatMulV3Nd" if _is_large(product) else "MatMulNd", _V2_OR_V3.format("MatMul")
    else:
        op, note = "MatMulNd", ""
    operands = operands if is_plain else [to_format(x, _NZ) for x in operands]
    return _launch(op, [*operands, *biases], spec, writes_plain, product, note)


def batch_product(
    product: Product, wanted: DType, bias: Value | None = None, v3_widens: bool = False
) -> Value:
    """The products of batches. With `v3_widens`, the 910B's V3 kernel gives float32 for halves."""
    chip, factors, (m, k, n) = product.chip, product.factor_dtype, product.sizes
    dtype = product.result_dtype(wanted)
    stored = [as_stored(x) for x in (product.x, product.y)]
    operands = [x.to(factors) for x in stored]
    biases = [] if bias is None else [_load_bias(product, bias, wanted)]
    is_plain = chip.multiplies_float32 or _reads_plain(product)
    is_outer = k == 1 and bias is None and dtype is factors
    if is_outer and (chip.is_950 or (chip.is_910b and (factors is not dt.bfloat16 or n <= 4000))):
        note = _MUL_OR_CUBE if chip.is_950 else ""
        return launch("Mul", *operands, out=product.spec.dense(dtype), undecided=note)

    is_v3, note = chip.is_950 or (chip.is_910b and dtype is not factors), _strided_note(product)
    if chip.is_910b and not is_v3 and bias is None:
        is_v3 = n == 1 and max(m, k) <= 8 and not is_transposed(product.x)
        if not is_v3:
            is_v3, note = _is_large(product), _V2_OR_V3.format("BatchMatMul")
    dtype = dt.float32 if is_v3 and v3_widens and chip.is_910b else dtype
    widens = dtype is not factors
    x_batch, y_batch = (dims.product(x.shape[:-2]) for x in stored)
    if chip.is_950 and y_batch == 1 and (x_batch == 1 or not is_transposed(product.x)):
        op = "MatMulV3Nd"
    elif is_v3:
        op = "BatchMatMulV3NdFp16Bf162Fp32" if widens else "BatchMatMulV3Nd"
    elif is_plain:
        op = "BatchMatMulNdFp162Fp32" if widens else "BatchMatMulNd"
    else:
        op = "BatchMatMulNzFp162Fp32" if widens else "BatchMatMulNzFp162Fp16"
    operands = operands if is_plain else [to_format(x, _NZ) for x in operands]
    spec = product.spec.dense(dtype)
    return _launch(op, [*operands, *biases], spec, is_plain, product, note)


def _launch(
    op: str, operands: list[Value], out: TensorSpec, is_plain: bool, product: Product, note: str
) -> Value:
    made = out if is_plain else TensorSpec(private_shape(out, _NZ), out.dtype)
    result = launch(op, *operands, out=made, flops=product.flops, undecided=note)
    return result if is_plain else from_format(result, _NZ, out.shape)


def _load_bias(product: Product, bias: Value, wanted: DType) -> Value:
    bias, factors = Contiguous(bias), product.factor_dtype
    if product.chip.is_910b and factors is dt.bfloat16:
        return cast(bias, dt.float32, "a bfloat16 product takes a float32 bias")
    follows_output = not product.chip.multiplies_float32 and wanted is dt.float32
    return bias if bias.dtype is factors and not follows_output else bias.to(dt.float32)


def _strided_note(product: Product) -> str:
    is_dense = all(x.spec.is_contiguous or is_transposed(x) for x in (product.x, product.y))
    return _MAY_READ_STRIDES if product.chip.is_950 and not is_dense else ""


def _is_large(product: Product) -> bool:
    """A stand-in for the unpublished rule: in profiles, most products this large take V3."""
    return min(product.sizes) >= 1024


def _always_takes_v3(product: Product, dtype: DType, is_plain: bool, writes_plain: bool) -> bool:
    """The cases that the 910B's published source settles."""
    m, k, n = product.sizes
    if not is_plain:
        return writes_plain
    if product.factor_dtype is dt.float32:
        return product.mode == USE_FP32_ADD and k >= 2048 and product.x.dtype is dt.float32
    is_decoding = m <= 256 and 9216 <= k <= 20480 and 9216 < n <= 32768 and k % 128 == n % 128 == 0
    return dtype is dt.float32 or (is_decoding and not is_transposed(product.x))


def _reads_plain(product: Product) -> bool:
    """Whether the kernel takes the factors as they are, and not in FRACTAL_NZ."""
    chip, x, y, _ = product
    m, k, n = product.sizes
    if not chip.multiplies_float32:
        return x.dtype is dt.float16 and m % 16 == k % 16 == n % 16 == 0
    if chip.is_950 or not product.has_halves or k == 1 or max(m, n) * k <= _MAX_INNER:
        return True
    x_flag, y_flag = is_transposed(x), is_transposed(y)
    leaves_cores_idle = (m // 128) * (n // 128) < chip.cube_cores // 2
    if k >= 15000 and leaves_cores_idle and (x_flag or not y_flag):
        return True
    if k >= max(27392, 2 * m, 2 * n) and (k % 128 == 0 or 2 * k * (m + n) < 2**31):
        return True
    rows = m if x_flag else k, k if y_flag else n
    return all(length <= _MAX_INNER and (length >= 128 or length % 16 == 0) for length in rows)


def accumulates_in_place(product: Product) -> bool:
    """Whether GemmV3 can add this product to a float32 matrix: it is large, and k is not split."""
    chip, (m, k, n), size = product.chip, product.sizes, product.x.dtype.itemsize
    if not (product.has_halves or chip.is_950) or min(m, n) < 512 or k <= 256:
        return False
    is_exact_single = size == 4 and product.mode not in (ALLOW_FP32_DOWN_PRECISION, USE_HF32)
    side, cores = 32 if is_exact_single else 256, chip.cube_cores
    tiles = math.ceil(m / side) * math.ceil(n / side)
    splits_all = math.ceil(k / 256) * 256 * size >= max(8192, cores * 256) and tiles <= cores // 2
    is_even = m % 256 == n % 256 == 0 and k * size >= 8192 and not is_exact_single
    splits_last_round = is_even and tiles >= cores and 0 < tiles % cores <= cores // 2
    return not (splits_all or splits_last_round)
