/* The headers' seven APIs, with Cdist, Cast and InplaceCopy, for real types.
 *
 * Each stores an element as soon as it has it, so an overlap of input and output shows. */
#include <math.h>
#include <string.h>

#include "standin.h"

typedef const aclTensor *T;
typedef long double Number;

static int64_t count(T x) {
    int64_t product = 1;
    for (int axis = 0; axis < x->rank; axis++) product *= x->sizes[axis];
    return product;
}

static int64_t last(T x, int back) { return back <= x->rank ? x->sizes[x->rank - back] : 1; }

/* The place of element `index` of `whole`'s shape, to which `x` broadcasts. */
static char *place(T x, T whole, int64_t index) {
    int64_t at = x->offset;
    for (int back = 1; back <= x->rank; index /= last(whole, back++))
        if (last(x, back) != 1) at += index % last(whole, back) * x->strides[x->rank - back];
    return x->host + at * item_size(x->dtype);
}

static Number round_to_bits(Number value, int bits, int least_exponent, Number largest) {
    int exponent;
    if (!isfinite(value)) return value;
    frexpl(value, &exponent);
    exponent = (exponent < least_exponent ? least_exponent : exponent) - bits;
    value = ldexpl(nearbyintl(ldexpl(value, -exponent)), exponent);
    return fabsl(value) > largest ? copysignl(INFINITY, value) : value;
}

static Number rounded(Number value, int64_t dtype) {
    if (dtype == F16) return round_to_bits(value, 11, -13, 65504);
    if (dtype == BF16) return round_to_bits(value, 8, -125, 0x1.fep127);
    return dtype == F32 ? (float)value : dtype == F64 ? (double)value : value;
}

static Number from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    Number size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexpl(1024 + fraction, exponent - 25)
                                 : ldexpl(fraction, -24);
    return bits >> 15 ? -size : size;
}

static uint16_t to_half(Number value) {
    int exponent, sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    if (fabsl(value) < 0x1p-14) return sign | (int)ldexpl(fabsl(value), 24);
    int fraction = ldexpl(frexpl(fabsl(value), &exponent), 11);
    return sign | (exponent + 14) << 10 | (fraction - 1024);
}

#define INTEGER_TYPES(CASE) \
    CASE(I8, int8_t) CASE(I16, int16_t) CASE(I32, int32_t) CASE(I64, int64_t) \
    CASE(U8, uint8_t) CASE(U16, uint16_t) CASE(U32, uint32_t) CASE(U64, uint64_t)

static Number load(const void *at, int64_t dtype) {
    union { uint32_t bits; float value; } wide;
    switch (dtype) {
#define LOAD(code, type) case code: return *(type *)at;
        INTEGER_TYPES(LOAD) LOAD(F32, float) LOAD(F64, double) LOAD(BOOL, bool)
        case F16: return from_half(*(uint16_t *)at);
        case BF16: return wide.bits = (uint32_t)*(uint16_t *)at << 16, wide.value;
    }
    return fault("the stand-in has no dtype %ld", dtype);
}

static Number get(T x, T whole, int64_t index) { return load(place(x, whole, index), x->dtype); }

static void put(T x, int64_t index, Number value) {
    char *at = place(x, x, index);
    union { float value; uint32_t bits; } wide = {value = rounded(value, x->dtype)};
    switch (x->dtype) {
#define STORE(code, type) case code: *(type *)at = (type)(__int128)value; return;
        INTEGER_TYPES(STORE)
        case F32: *(float *)at = value; return;
        case F64: *(double *)at = value; return;
        case BOOL: *(bool *)at = value != 0; return;
        case F16: *(uint16_t *)at = to_half(value); return;
        case BF16: *(uint16_t *)at = wide.bits >> 16; return;
    }
    fault("the stand-in has no dtype %ld", x->dtype);
}

static bool is_float(int64_t dtype) { return dtype <= F16 || dtype == F64 || dtype == BF16; }

/* Only an integer beside a float is rounded by promotion. */
static Number promoted(T x, T other, T whole, int64_t index) {
    Number value = get(x, whole, index);
    return is_float(x->dtype) ? value : rounded(value, other->dtype);
}

static bool broadcasts_to(T x, T whole) {
    for (int back = 1; back <= x->rank; back++)
        if (last(x, back) != 1 && last(x, back) != last(whole, back)) return false;
    return x->rank <= whole->rank;
}

static bool same_shape(T x, T y) { return broadcasts_to(x, y) && broadcasts_to(y, x); }

#define ARGUMENT(position) given[position].tensors

static void greater(T x, T y, T out) {
    for (int64_t i = 0; i < count(out); i++)
        put(out, i, promoted(x, y, out, i) > promoted(y, x, out, i));
}
static void gt_tensor(Argument *given) { greater(ARGUMENT(0), ARGUMENT(1), ARGUMENT(2)); }
static void inplace_gt_tensor(Argument *given) { greater(ARGUMENT(0), ARGUMENT(1), ARGUMENT(0)); }

static void copy(T x, T out) {
    for (int64_t i = 0; i < count(out); i++) put(out, i, get(x, out, i));
}
static void cast(Argument *given) { copy(ARGUMENT(0), ARGUMENT(2)); }
static void inplace_copy(Argument *given) { copy(ARGUMENT(1), ARGUMENT(0)); }

static void running_product(T x, const aclScalar *dim, T out) {
    int axis = load(dim->bytes, dim->dtype), back = axis < 0 ? -axis : x->rank - axis;
    int64_t length = x->rank ? last(x, back) : 1, inner = 1;
    while (--back > 0) inner *= last(x, back);
    for (int64_t first = 0; first < count(x); first++) {
        Number product = 1;
        for (int64_t k = 0; k < length && first / inner % length == 0; k++) {
            Number factor = rounded(get(x, x, first + k * inner), out->dtype);
            uint64_t wrapped = (uint64_t)(__int128)product * (uint64_t)(__int128)factor;
            product = is_float(out->dtype) ? product * factor : wrapped;
            put(out, first + k * inner, product);
        }
    }
}
static void cumprod(Argument *given) { running_product(ARGUMENT(0), &given[1].scalar, ARGUMENT(3)); }
static void inplace_cumprod(Argument *given) {
    running_product(ARGUMENT(0), &given[1].scalar, ARGUMENT(0));
}

static void l1_loss(Argument *given) {
    T x = ARGUMENT(0), y = ARGUMENT(1), out = ARGUMENT(3);
    aclTensor whole = x->rank > y->rank ? *x : *y;
    for (int back = 1; back <= whole.rank; back++)
        whole.sizes[whole.rank - back] = last(x, back) == 1 ? last(y, back) : last(x, back);
    Number total = 0;
    for (int64_t i = 0; i < count(&whole); i++) {
        Number distance = fabsl(promoted(x, y, &whole, i) - promoted(y, x, &whole, i));
        total += distance;
        if (given[2].integer == 0) put(out, i, distance);
    }
    if (given[2].integer) put(out, 0, given[2].integer == 1 ? total / count(&whole) : total);
}

static void hardsigmoid_backward(Argument *given) {
    T grad = ARGUMENT(0), x = ARGUMENT(1), out = ARGUMENT(2);
    for (int64_t i = 0; i < count(out); i++)
        put(out, i, fabsl(get(x, out, i)) < 3 ? get(grad, out, i) / 6 : 0);
}

/* Element (row, column) of the matrix of `x` that belongs to `batch` of `pairs`. */
static Number element(T x, T pairs, int64_t batch, int64_t row, int64_t column) {
    aclTensor whole = *pairs;
    whole.sizes[whole.rank - 2] = last(x, 2), whole.sizes[whole.rank - 1] = last(x, 1);
    return get(x, &whole, (batch * last(x, 2) + row) * last(x, 1) + column);
}

static void cdist(Argument *given) {
    T x1 = ARGUMENT(0), x2 = ARGUMENT(1), out = ARGUMENT(4);
    Number p = given[2].real;
    for (int64_t i = 0, P = last(out, 2), R = last(out, 1); i < count(out); i++) {
        Number total = 0;
        for (int64_t k = 0, batch = i / R / P; k < last(x1, 1); k++) {
            Number d = fabsl(element(x1, out, batch, i / R % P, k) - element(x2, out, batch, i % R, k));
            total = isinf(p) ? fmaxl(total, d) : total + (p ? powl(d, p) : d != 0);
        }
        put(out, i, p && !isinf(p) ? powl(total, 1 / p) : total);
    }
}

/* As in the library, an empty input leaves `out` unwritten. Only +inf means infinity, as in 9.x. */
static void cdist_backward(Argument *given) {
    T grad = ARGUMENT(0), x1 = ARGUMENT(1), x2 = ARGUMENT(2), distances = ARGUMENT(3);
    Number p = given[4].real;
    for (int64_t i = 0, P = last(x1, 2), M = last(x1, 1); count(grad) && i < count(x1); i++) {
        Number total = 0;
        for (int64_t j = 0, batch = i / M / P, row = i / M % P; j < last(x2, 2); j++) {
            Number d = get(x1, x1, i) - element(x2, grad, batch, j, i % M);
            Number c = element(distances, grad, batch, row, j);
            if (p == 0 || d == 0 || (c == 0 && p != 1)) continue;
            Number size = isinf(p) ? (float)fabsl(d) == c : powl(fabsl(d) / c, p - 1);
            total += element(grad, grad, batch, row, j) * copysignl(size, d);
        }
        put(ARGUMENT(5), i, total);
    }
}

#define RESULTS uint64_t *size, aclOpExecutor **executor
#define REQUIRE(condition) require(call, call->status || (condition), "not so: " #condition)

int aclnnGtTensorGetWorkspaceSize(T self, T other, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnGtTensor", gt_tensor);
    add_aclTensor(call, self), add_aclTensor(call, other), add_aclTensor(call, out);
    REQUIRE(broadcasts_to(self, out) && broadcasts_to(other, out));
    return finish(call, size, executor);
}

int aclnnInplaceGtTensorGetWorkspaceSize(T selfRef, T other, RESULTS) {
    aclOpExecutor *call = begin("aclnnInplaceGtTensor", inplace_gt_tensor);
    add_aclTensor(call, selfRef), add_aclTensor(call, other);
    REQUIRE(broadcasts_to(other, selfRef));
    return finish(call, size, executor);
}

int aclnnCumprodGetWorkspaceSize(T input, const aclScalar *dim, int dtype, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnCumprod", cumprod);
    add_aclTensor(call, input), add_aclScalar(call, dim);
    add_integer(call, dtype), add_aclTensor(call, out);
    REQUIRE(same_shape(input, out) && (dtype == -1 || dtype == out->dtype));
    REQUIRE(dim->dtype == I32 || dim->dtype == I64);
    return finish(call, size, executor);
}

int aclnnInplaceCumprodGetWorkspaceSize(T input, const aclScalar *dim, RESULTS) {
    aclOpExecutor *call = begin("aclnnInplaceCumprod", inplace_cumprod);
    add_aclTensor(call, input), add_aclScalar(call, dim);
    REQUIRE(dim->dtype == I32 || dim->dtype == I64);
    return finish(call, size, executor);
}

int aclnnL1LossGetWorkspaceSize(T self, T target, int64_t reduction, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnL1Loss", l1_loss);
    add_aclTensor(call, self), add_aclTensor(call, target);
    add_integer(call, reduction), add_aclTensor(call, out);
    REQUIRE(reduction >= 0 && reduction <= 2);
    REQUIRE(reduction ? !out->rank : broadcasts_to(self, out) && broadcasts_to(target, out));
    return finish(call, size, executor);
}

int aclnnHardsigmoidBackwardGetWorkspaceSize(T gradOutput, T self, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnHardsigmoidBackward", hardsigmoid_backward);
    add_aclTensor(call, gradOutput), add_aclTensor(call, self), add_aclTensor(call, out);
    REQUIRE(same_shape(gradOutput, out) && same_shape(self, out) && is_float(self->dtype));
    return finish(call, size, executor);
}

int aclnnCdistGetWorkspaceSize(T x1, T x2, float p, int64_t compute_mode, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnCdist", cdist);
    add_aclTensor(call, x1), add_aclTensor(call, x2), add_real(call, p);
    add_integer(call, compute_mode), add_aclTensor(call, out);
    REQUIRE(p >= 0 && (p != 2 || compute_mode == 2) && last(x1, 1) == last(x2, 1));
    return finish(call, size, executor);
}

int aclnnCdistBackwardGetWorkspaceSize(T grad, T x1, T x2, T cdist, float p, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnCdistBackward", cdist_backward);
    add_aclTensor(call, grad), add_aclTensor(call, x1), add_aclTensor(call, x2);
    add_aclTensor(call, cdist), add_real(call, p), add_aclTensor(call, out);
    REQUIRE(same_shape(grad, cdist) && same_shape(x1, out) && grad->rank >= 2 && grad->rank <= 7);
    REQUIRE(p >= 0 || p == -1);
    return finish(call, size, executor);
}

int aclnnCastGetWorkspaceSize(T self, int dtype, T out, RESULTS) {
    aclOpExecutor *call = begin("aclnnCast", cast);
    add_aclTensor(call, self), add_integer(call, dtype), add_aclTensor(call, out);
    REQUIRE(same_shape(self, out) && dtype == out->dtype);
    return finish(call, size, executor);
}

int aclnnInplaceCopyGetWorkspaceSize(T selfRef, T src, RESULTS) {
    aclOpExecutor *call = begin("aclnnInplaceCopy", inplace_copy);
    add_aclTensor(call, selfRef), add_aclTensor(call, src);
    REQUIRE(broadcasts_to(src, selfRef));
    return finish(call, size, executor);
}

PHASE_TWO(aclnnGtTensor)
PHASE_TWO(aclnnInplaceGtTensor)
PHASE_TWO(aclnnCumprod)
PHASE_TWO(aclnnInplaceCumprod)
PHASE_TWO(aclnnL1Loss)
PHASE_TWO(aclnnHardsigmoidBackward)
PHASE_TWO(aclnnCdist)
PHASE_TWO(aclnnCdistBackward)
PHASE_TWO(aclnnCast)
PHASE_TWO(aclnnInplaceCopy)
