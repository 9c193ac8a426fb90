/* Descriptors and executors, and the two phases that all operators share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

extern int64_t standin_no_executor;

static void *made(void *descriptor) { return unlock(0), descriptor; }

#define ENTER_MAKER(is_right) \
    lock(); \
    if (count_step(__func__, false) || (!(is_right) && fault("wrong argument to %s", __func__))) \
        return made(NULL)

static bool fits(const int64_t *sizes, uint64_t rank, const int64_t *strides, int64_t offset,
                 int64_t storage) {
    int64_t last = offset;
    bool is_empty = false;
    for (uint64_t i = 0; i < rank; i++) {
        if (sizes[i] < 0 || strides[i] < 0) return false;
        is_empty |= !sizes[i];
        last += (sizes[i] - 1) * strides[i];
    }
    return offset >= 0 && (is_empty || last < storage);
}

aclTensor *aclCreateTensor(const int64_t *sizes, uint64_t rank, int dtype, const int64_t *strides,
                           int64_t offset, int format, const int64_t *storage,
                           uint64_t storage_rank, void *data) {
    int64_t stored = 1;
    for (uint64_t i = 0; i < storage_rank; i++) stored *= storage[i];
    ENTER_MAKER(rank <= MAX_RANK && item_size(dtype) &&
                storage_rank == (format == FRACTAL_NZ ? rank + 2 : 1) &&
                fits(sizes, rank, strides, offset, stored) && (uintptr_t)data % 32 == 0 &&
                host_bytes((uintptr_t)data, stored * item_size(dtype)));
    aclTensor *tensor = create(TENSOR, sizeof *tensor);
    *tensor = (aclTensor){dtype, format, rank, offset, stored, .address = (uintptr_t)data};
    memcpy(tensor->sizes, sizes, rank * sizeof *sizes);
    memcpy(tensor->strides, strides, rank * sizeof *strides);
    return made(tensor);
}

int aclGetViewShape(const aclTensor *tensor, int64_t **sizes, uint64_t *rank) {
    ENTER(false);
    if (!is_live(tensor, TENSOR)) return unlock(fault("aclGetViewShape: no such tensor"));
    *sizes = memcpy(create(SHAPE, sizeof tensor->sizes), tensor->sizes, sizeof tensor->sizes);
    *rank = tensor->rank;
    return unlock(0);
}

void _ZdaPv(void *sizes) { lock(), unlock(destroy(sizes, SHAPE)); } /* C++'s delete[] */

aclScalar *aclCreateScalar(void *value, int dtype) {
    ENTER_MAKER(value && item_size(dtype));
    aclScalar *scalar = create(SCALAR, sizeof *scalar);
    memcpy(scalar->bytes, value, item_size(scalar->dtype = dtype));
    return made(scalar);
}

#define SEQUENCE_MAKER(name, kind, type, field) \
    acl##name *aclCreate##name(type const *given, uint64_t count) { \
        ENTER_MAKER(count <= 64 || !refuse(INVALID, "the stand-in's lists hold 64 items")); \
        acl##name *sequence = create(kind, sizeof *sequence); \
        memcpy(sequence->field, given, (sequence->count = count) * sizeof *given); \
        return made(sequence); \
    }
SEQUENCE_MAKER(IntArray, INT_ARRAY, int64_t, values)
SEQUENCE_MAKER(BoolArray, BOOL_ARRAY, bool, values)
SEQUENCE_MAKER(FloatArray, FLOAT_ARRAY, float, values)
SEQUENCE_MAKER(TensorList, TENSOR_LIST, const aclTensor *, members)
SEQUENCE_MAKER(ScalarList, SCALAR_LIST, const aclScalar *, members)

#define DESTROYER(name, kind) \
    int name(const void *descriptor) { \
        ENTER(false); \
        return unlock(descriptor ? destroy(descriptor, kind) : 0); \
    }
DESTROYER(aclDestroyTensor, TENSOR)
DESTROYER(aclDestroyScalar, SCALAR)
DESTROYER(aclDestroyIntArray, INT_ARRAY)
DESTROYER(aclDestroyBoolArray, BOOL_ARRAY)
DESTROYER(aclDestroyFloatArray, FLOAT_ARRAY)

#define LIST_DESTROYER(name, kind, member_kind) \
    int aclDestroy##name(const acl##name *list) { \
        ENTER(false); \
        if (is_live(list, kind)) \
            for (uint64_t i = 0; i < list->count; i++) destroy(list->members[i], member_kind); \
        return unlock(destroy(list, kind)); \
    }
LIST_DESTROYER(TensorList, TENSOR_LIST, TENSOR)
LIST_DESTROYER(ScalarList, SCALAR_LIST, SCALAR)

static int discard(aclOpExecutor *call, int status) {
    if (is_live(call, EXECUTOR)) release(call);
    return unlock(destroy(call, EXECUTOR) ? MISUSE : status);
}

int aclDestroyAclOpExecutor(aclOpExecutor *call) {
    ENTER(false);
    return discard(call, 0);
}

/* Holds the lock until `finish`. */
aclOpExecutor *begin(const char *api, void (*kernel)(Argument *)) {
    char function[128];
    snprintf(function, sizeof function, "%sGetWorkspaceSize", api);
    lock();
    aclOpExecutor *call = create(EXECUTOR, sizeof *call);
    call->api = api, call->kernel = kernel, call->status = count_step(function, true);
    return call;
}

static Argument *next(aclOpExecutor *call) { return &call->arguments[call->count++]; }

static bool is_usable(aclOpExecutor *call, Argument *argument, const void *descriptor, Kind kind) {
    if (!descriptor) {
        if (call->kernel && !call->status) call->status = refuse(NULL_POINTER, "a null argument");
        return argument->is_null = true, false;
    }
    if (!is_live(descriptor, kind))
        return call->status = fault("%s: argument %ld is of another kind", call->api, call->count), 0;
    if (call->descriptor_count == MAX_DESCRIPTORS)
        return call->status = fault("%s has too many tensors for the stand-in", call->api), 0;
    call->descriptors[call->descriptor_count].pointer = descriptor;
    call->descriptors[call->descriptor_count++].kind = kind;
    return true;
}

static void add_tensors(aclOpExecutor *call, Argument *to, const aclTensor *const *from, int count) {
    to->tensors = calloc(count + 1, sizeof *to->tensors);
    for (int i = 0; i < count && is_usable(call, to, from[i], TENSOR); i++) {
        to->tensors[to->count] = *from[i];
        to->tensors[to->count++].descriptor = (void *)from[i];
        int64_t rank = from[i]->rank;
        int format = rank == 3 ? NCL : rank == 4 ? NCHW : rank == 5 ? NCDHW : ND;
        if (!strcmp(call->api, "aclnnEinsum")) format = ND;
        bool takes_tiles = strstr(call->api, "WeightNz") || strstr(call->api, "NpuFormatCast");
        if (takes_tiles && from[i]->format == FRACTAL_NZ) continue;
        if (from[i]->format != format) call->status = fault("%s: wrong format", call->api);
    }
}

void add_aclTensor(aclOpExecutor *call, const aclTensor *tensor) {
    add_tensors(call, next(call), &tensor, 1);
}

void add_aclTensorList(aclOpExecutor *call, const aclTensorList *list) {
    Argument *to = next(call);
    if (is_usable(call, to, list, TENSOR_LIST)) add_tensors(call, to, list->members, list->count);
}

void add_aclScalar(aclOpExecutor *call, const aclScalar *scalar) {
    Argument *to = next(call);
    if (is_usable(call, to, scalar, SCALAR)) to->scalar = *scalar;
}

void add_aclScalarList(aclOpExecutor *call, const aclScalarList *list) {
    Argument *to = next(call);
    if (!is_usable(call, to, list, SCALAR_LIST)) return;
    for (uint64_t i = 0; i < list->count && is_usable(call, to, list->members[i], SCALAR); i++)
        to->scalars[to->integers.count++] = *list->members[i];
}

#define ARRAY_ADDER(name, kind) \
    void add_acl##name(aclOpExecutor *call, const acl##name *array) { \
        Argument *to = next(call); \
        if (is_usable(call, to, array, kind)) to->integers = *array; \
    }
ARRAY_ADDER(IntArray, INT_ARRAY)
ARRAY_ADDER(BoolArray, BOOL_ARRAY)
ARRAY_ADDER(FloatArray, FLOAT_ARRAY)

void add_integer(aclOpExecutor *call, int64_t value) { next(call)->integer = value; }
void add_real(aclOpExecutor *call, double value) { next(call)->real = value; }

void add_text(aclOpExecutor *call, const char *text) {
    Argument *to = next(call);
    if (!(to->is_null = !text)) snprintf(to->text, sizeof to->text, "%s", text);
}

void require(aclOpExecutor *call, bool condition, const char *message) {
    if (!condition && !call->status) call->status = refuse(INVALID, message);
}

/* A call wants a workspace for each tensor that does not end in stride 1. */
int finish(aclOpExecutor *call, uint64_t *workspace_size, aclOpExecutor **executor) {
    if (call->status || standin_no_executor) return discard(call, call->status);
    for (Argument *given = call->arguments; given < call->arguments + call->count; given++)
        for (aclTensor *x = given->tensors; x < given->tensors + given->count; x++)
            if (x->rank && x->strides[x->rank - 1] != 1) call->workspace_size += 512 + x->storage;
    *workspace_size = call->workspace_size;
    *executor = call;
    return unlock(0);
}

int launch(const char *api, void *workspace, uint64_t size, aclOpExecutor *call, void *stream) {
    lock();
    int status = count_step(api, true);
    if (!is_live(call, EXECUTOR)) return unlock(fault("%s: the executor is used twice", api));
    if (strcmp(api, call->api) || !is_live(stream, STREAM) || size != call->workspace_size)
        status = fault("%s: wrong executor, stream or size", api);
    if (size && !host_bytes((uintptr_t)workspace, size)) status = MISUSE;
    for (int i = 0; i < call->descriptor_count; i++)
        if (!is_live(call->descriptors[i].pointer, call->descriptors[i].kind))
            status = fault("%s: a descriptor was destroyed before phase 2", api);
    if (status) return discard(call, status);
    call->workspace = (uintptr_t)workspace;
    enqueue(stream, memcpy(malloc(sizeof *call), call, sizeof *call));
    return unlock(destroy(call, EXECUTOR));
}
