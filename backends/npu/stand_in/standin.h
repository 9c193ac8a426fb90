/* A stand-in for CANN's libraries. It has their C signatures and none of their code.
 *
 * Device addresses cannot be dereferenced, kernels run only when their stream is synchronised,
 * and every misuse is recorded as a fault, which the tests read back. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 25, MAX_ARGUMENTS = 48, MAX_DESCRIPTORS = 512 };
enum { NCHW = 0, ND = 2, NCDHW = 30, NCL = 47 };
enum { NULL_POINTER = 161001, INVALID = 161002, NO_CONTEXT = 107002, MISUSE = 100000 };
enum { F32, F16, I8, I32, U8, I16 = 6, U16, U32, I64, U64, F64, BOOL, C64 = 16, C128, BF16 = 27 };
enum { INT4 = 29 };       /* a dtype */
enum { FRACTAL_NZ = 29 }; /* a format */
typedef enum {
    MEMORY, STREAM, EXECUTOR, TENSOR, SCALAR, INT_ARRAY, TENSOR_LIST,
    BOOL_ARRAY, FLOAT_ARRAY, SCALAR_LIST, SHAPE, KINDS
} Kind;

typedef struct {
    int64_t dtype, format, rank, offset, storage, sizes[MAX_RANK], strides[MAX_RANK];
    uintptr_t address;
    void *descriptor; /* the caller's, if this is phase 1's copy of it */
    char *host; /* the storage's bytes, found when the kernel runs */
} aclTensor;
typedef struct { int64_t dtype; char bytes[16]; } aclScalar;
typedef struct { uint64_t count; int64_t values[64]; } aclIntArray;
typedef aclIntArray aclBoolArray, aclFloatArray; /* whose values are packed into the same room */
typedef struct { uint64_t count; const aclScalar *members[64]; } aclScalarList;
typedef struct { uint64_t count; const aclTensor *members[64]; } aclTensorList;

/* One argument of phase 1, copied, since descriptors may be destroyed before the kernel runs. */
typedef struct {
    int64_t is_null, integer;
    double real;
    char text[32];
    aclScalar scalar, scalars[64];
    aclIntArray integers; /* any array, or the count of `scalars` */
    uint64_t count;
    aclTensor *tensors;
} Argument;

typedef struct aclOpExecutor {
    const char *api;
    int64_t count;
    Argument arguments[MAX_ARGUMENTS];
    void (*kernel)(Argument *); /* if null, the handler in Python does the work */
    int status, descriptor_count;
    struct { const void *pointer; Kind kind; } descriptors[MAX_DESCRIPTORS];
    uint64_t workspace_size;
    uintptr_t workspace;
    struct aclOpExecutor *next;
} aclOpExecutor;

/* runtime.c */
void lock(void);
int unlock(int status);
int fault(const char *format, ...);
int refuse(int status, const char *message);
int count_step(const char *function, bool needs_context);
void *create(Kind kind, size_t size);
bool is_live(const void *object, Kind kind);
int destroy(const void *object, Kind kind);
char *host_bytes(uintptr_t address, size_t size);
void enqueue(void *stream, aclOpExecutor *executor);
void release(aclOpExecutor *executor);
size_t item_size(int64_t dtype);

/* Every entry point begins so: one lock, a context, and the failure that a test may inject. */
#define ENTER(needs_context) \
    lock(); \
    for (int status = count_step(__func__, needs_context); status;) return unlock(status)

/* descriptors.c */
aclOpExecutor *begin(const char *api, void (*kernel)(Argument *));
void add_aclTensor(aclOpExecutor *, const aclTensor *);
void add_aclTensorList(aclOpExecutor *, const aclTensorList *);
void add_aclScalar(aclOpExecutor *, const aclScalar *);
void add_aclIntArray(aclOpExecutor *, const aclIntArray *);
void add_aclBoolArray(aclOpExecutor *, const aclBoolArray *);
void add_aclFloatArray(aclOpExecutor *, const aclFloatArray *);
void add_aclScalarList(aclOpExecutor *, const aclScalarList *);
void add_integer(aclOpExecutor *, int64_t);
void add_real(aclOpExecutor *, double);
void add_text(aclOpExecutor *, const char *);
void require(aclOpExecutor *, bool condition, const char *message);
int finish(aclOpExecutor *, uint64_t *workspace_size, aclOpExecutor **executor);
int launch(const char *api, void *workspace, uint64_t size, aclOpExecutor *, void *stream);

#define PHASE_TWO(api) \
    int api(void *workspace, uint64_t size, aclOpExecutor *executor, void *stream) { \
        return launch(#api, workspace, size, executor, stream); \
    }
