"""Operators with random attributes, opsets, dtypes and named sizes, against onnxruntime.

`python -m tests.onnx_import.random_nodes [COUNT]` tries more seeds than the suite does.
"""

import sys
import warnings

import numpy as np

from tests.onnx_import.models import assert_as_in_onnxruntime, one_node

END = 2**63 - 1


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def tensor(self, *shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype)

    def named(self, *axes):
        return axes if self.pick(True, False) else ()

    def windows(self, rank):
        """The kernel, and the other attributes of its geometry."""
        kernel, strides = self.ints(2, 3, rank), self.ints(1, 2, rank)
        padding = self.pick("SAME_UPPER", "SAME_LOWER", "VALID", "even", "uneven", "uneven")
        if padding.isupper():
            return kernel, {"strides": strides, "auto_pad": padding}
        pads = self.ints(0, 1, rank) * 2 if padding == "even" else self.ints(0, 1, 2 * rank)
        dilations = self.pick([1] * rank, self.ints(1, 2, rank))
        return kernel, {"strides": strides, "pads": pads, "dilations": dilations}


def pool(d):
    rank, operator = d.pick(1, 2, 2, 3), d.pick("MaxPool", "AveragePool", "LpPool")
    kernel, attributes = d.windows(rank)
    attributes["ceil_mode"] = d.ints(0, 1) if "pads" in attributes else 0
    if operator == "AveragePool" and max(attributes.get("dilations", [1])) == 1:
        attributes["count_include_pad"] = d.ints(0, 1)
    if operator == "MaxPool":
        attributes |= {"outputs": d.ints(1, 2), "storage_order": d.ints(0, 1)}
    x, named = d.tensor(2, 2, *d.ints(5, 8, rank)), d.named(0, *range(2, 2 + rank))
    return one_node(operator, [x], 19, named=named, kernel_shape=kernel, **attributes)


def convolution(d):
    rank, groups = d.pick(1, 2, 2, 3), d.ints(1, 2)
    kernel, attributes = d.windows(rank)
    operator = d.pick("Conv", "ConvTranspose", "ConvInteger")
    dtype = "uint8" if operator == "ConvInteger" else "float32"
    x = d.tensor(2, 2 * groups, *d.ints(5, 7, rank), dtype=dtype)
    weight = d.tensor(2 * groups, 2, *kernel, dtype=dtype)
    third = d.tensor(dtype=dtype) if operator == "ConvInteger" else d.tensor(2 * groups)
    if operator == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [d.ints(0, n - 1) for n in attributes["strides"]]
    named = d.named(0, *range(2, 2 + rank))
    return one_node(operator, [x, weight, third], named=named, group=groups, **attributes)


def slice_(d):
    x, step = d.tensor(*d.ints(1, 6, 2)), d.pick(1, 1, 2, -1, -2)
    start, end = d.ints(-7, 7), d.pick(d.ints(-7, 7), END if step > 0 else -END)
    bounds = [d.pick([n], np.array([n])) for n in (start, end)]
    return one_node("Slice", [x, *bounds, [d.ints(-2, 1)], [step]], named=d.named(0, 1))


def pad(d):
    mode = d.pick("constant", "edge", "reflect", "wrap")
    pads = d.ints(-1 if mode in ("constant", "edge") else 0, 2, 6)
    pads = d.pick(pads, [0, 0, pads[2], 0, 0, pads[5]])
    value = d.pick(None, 1.5, d.tensor())
    return one_node("Pad", [d.tensor(3, 4, 5), pads, value], 19, named=d.named(0, 2), mode=mode)


def reshape(d):
    shape = d.pick([0, -1], [-1, 0, 2], [4, -1], [0, 0, 2, -1], [2, 3, 4], [-1])
    return one_node(
        "Reshape", [d.tensor(2, 3, 4), d.pick(shape, np.array(shape))], named=d.named(0, 2)
    )


def resize(d):
    x, mode = d.tensor(1, 2, *d.ints(3, 7, 2)), d.pick("nearest", "linear", "cubic")
    scales = [1.0, 1.0, d.pick(0.5, 1.5, 2.0, 4.0), d.pick(0.75, 2.0, 2.5)]
    if mode != "cubic" and d.ints(0, 3) == 0:
        operator, opset = d.pick(("Upsample", 9), ("Resize", 10))
        scales = [max(scale, 1.0) for scale in scales] if operator == "Upsample" else scales
        return one_node(operator, [x, scales], opset, named=d.named(0, 2, 3), mode=mode)
    transforms = "half_pixel pytorch_half_pixel asymmetric align_corners half_pixel_symmetric"
    attributes = {"mode": mode, "coordinate_transformation_mode": d.pick(*transforms.split())}
    if mode == "nearest":  # with sizes, onnxruntime's float32 coordinates break ties by chance
        attributes["nearest_mode"] = d.pick("floor", "ceil", "round_prefer_floor")
        attributes["coordinate_transformation_mode"] = d.pick("half_pixel", "asymmetric")
    by_size = mode != "nearest" and d.ints(0, 1)
    operands = [x, None, None, [1, 2, *d.ints(1, 9, 2)]] if by_size else [x, None, scales]
    return one_node("Resize", operands, 19, named=d.named(2, 3), **attributes)


def reduction(d):
    operator = "Reduce" + d.pick("Sum", "Mean", "Max", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    x, axes = d.tensor(2, 3, 4, dtype=d.pick("float32", "float64")), d.pick([0], [-1, 1], None)
    common = {"named": d.named(0, 1), "keepdims": d.ints(0, 1)}
    if d.ints(0, 1):
        return one_node(operator, [x], d.pick(7, 11), axes=axes, **common)
    return one_node(operator, [x, axes], 18, **common)


def old_opset(d):
    x, named = d.tensor(2, 4, 2, 6), d.named(0)
    operator, operands, attributes = d.pick(
        (d.pick("Softmax", "LogSoftmax", "Hardmax", "Flatten"), [], {"axis": d.ints(0, 3)}),
        (d.pick("DepthToSpace", "SpaceToDepth"), [], {"blocksize": 2}),
        (d.pick("Selu", "Elu", "HardSigmoid", "LeakyRelu"), [], {"alpha": 0.3}),
        ("PRelu", [d.tensor(4, 1, 1)], {}),
        ("Clip", [], {"min": -0.5}),
        ("Pad", [], {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "value": 2.0}),
        ("Slice", [], {"starts": [1], "ends": [-1], "axes": [3]}),
        ("Split", [], {"split": [1, 3], "axis": 1, "outputs": 2}),
        ("TopK", [], {"k": 2, "outputs": 2}),
        ("Unsqueeze", [], {"axes": [0, 3]}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("InstanceNormalization", [d.tensor(4), d.tensor(4)], {}),
        ("BatchNormalization", [abs(d.tensor(4)) for _ in range(4)], {}),
    )
    return one_node(operator, [x, *operands], d.pick(7, 9), named=named, **attributes)


def integers(d):
    dtype = d.pick("int32", "int64", "uint32", "uint64")
    operator = d.pick("Add", "Mul", "Div", "Mod", "Max", "Less", "BitwiseXor", "MatMul", "Equal")
    y = d.tensor(3, 3, dtype=dtype) >> d.ints(0, 30) | 1
    return one_node(operator, [d.tensor(2, 3, 3, dtype=dtype), y], named=d.named(0))


def quantized_product(d):
    left, right = d.pick(("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))
    a = d.tensor(*d.pick([5], [3, 5], [2, 3, 5]), dtype=left)
    b = d.tensor(5, 4, dtype=right) // 2  # onnxruntime's sums of pairs saturate on some processors
    zero_points = d.tensor(dtype=left), d.tensor(*d.pick([], [4]), dtype=right) // 2
    operands = [a, b, *map(np.asarray, zero_points)]
    return one_node("MatMulInteger", operands, named=d.named(0))


def recurrent(d):
    (operator, gates), direction = (
        d.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)),
        d.pick("forward", "reverse", "bidirectional"),
    )
    ways = 1 + (direction == "bidirectional")
    weights = [
        d.tensor(ways, 2 * gates, 5),
        d.tensor(ways, 2 * gates, 2),
        d.tensor(ways, 4 * gates),
    ]
    operands = [
        d.tensor(4, 3, 5),
        *weights,
        d.pick(None, np.int32([4, 1, 2])),
        d.tensor(ways, 3, 2),
    ]
    extra = {"GRU": {"linear_before_reset": d.ints(0, 1)}, "LSTM": {"input_forget": d.ints(0, 1)}}
    attributes = {"direction": direction, "hidden_size": 2, **extra.get(operator, {})}
    return one_node(operator, operands, outputs=2, named=d.named(1), **attributes)


def einsum(d):
    equation = d.pick("bij,bjk->bik", "bii->b", "...ij,...kj", "bij,jk,kb->i", "ib,bjk->kji", "iib")
    sizes = dict(zip("bijk.", d.ints(2, 4, 5), strict=True))
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    operands = [d.tensor(*[sizes[letter] for letter in term]) for term in terms]
    return one_node("Einsum", operands, named=d.named(0, 1), equation=equation)


FAMILIES = [
    *(pool, convolution, slice_, pad, reshape, resize, reduction, old_opset, integers),
    *(quantized_product, recurrent, einsum),
]


def check(family, seed):
    assert_as_in_onnxruntime(*family(Draws(seed)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    failures = 0
    for family in FAMILIES:
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 300):
            try:
                check(family, seed)
            except Exception as error:
                failures += 1
                print(family.__name__, seed, " ".join(str(error).split())[:300], flush=True)
    raise SystemExit(failures > 0)
