/* acl and aclrt, and the controls that tests use. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { MAX_OBJECTS = 4096, DEVICES = 2 };
typedef struct { aclOpExecutor *first, *last; } Stream;
typedef struct { void *pointer; Kind kind; size_t size; uintptr_t address; } Object;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Object objects[MAX_OBJECTS];
static int object_count, device_users[DEVICES]; /* a context is the address of its count */
static uintptr_t next_address = (uintptr_t)0x7dec << 48;
static __thread int *context;
static __thread char message[512], taken_message[512];

/* Read and set by tests. */
char standin_faults[4096], standin_trace[1 << 16], standin_failed[128];
int64_t standin_initialized, standin_devices = DEVICES, standin_tracing;
int64_t standin_steps, standin_fail_at, standin_no_executor;
int (*standin_handler)(aclOpExecutor *);

void lock(void) { pthread_mutex_lock(&mutex); }
int unlock(int status) { return pthread_mutex_unlock(&mutex), status; }

static void append(char *text, size_t room, const char *line) {
    size_t used = strlen(text);
    snprintf(text + used, room - used, "%s\n", line);
}

int refuse(int status, const char *why) { return append(message, sizeof message, why), status; }

int fault(const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    append(standin_faults, sizeof standin_faults, line);
    return refuse(MISUSE, line);
}

int count_step(const char *function, bool needs_context) {
    if (standin_tracing) append(standin_trace, sizeof standin_trace, function);
    if (needs_context && !(standin_initialized && context && *context))
        return fault("%s without a context", function), NO_CONTEXT;
    bool cleans_up = strstr(function, "Destroy") || strstr(function, "Free") ||
                     strstr(function, "Reset") || strstr(function, "Finalize");
    if (cleans_up || ++standin_steps != standin_fail_at) return 0;
    snprintf(standin_failed, sizeof standin_failed, "%s", function);
    return refuse(507899, "injected failure");
}

static Object *find(const void *pointer, Kind kind) {
    for (Object *object = objects; object < objects + object_count; object++)
        if (object->pointer == pointer && object->kind == kind) return object;
    return NULL;
}

void *create(Kind kind, size_t size) {
    if (object_count == MAX_OBJECTS) abort();
    objects[object_count] = (Object){calloc(1, size), kind, size, 0};
    return objects[object_count++].pointer;
}

bool is_live(const void *pointer, Kind kind) { return find(pointer, kind); }

int destroy(const void *pointer, Kind kind) {
    Object *object = find(pointer, kind);
    if (!object) return fault("double free, or a wrong pointer, of kind %d", kind);
    free(object->pointer);
    *object = objects[--object_count];
    return 0;
}

int standin_live(Kind kind) {
    int count = 0;
    for (int i = 0; i < object_count; i++) count += objects[i].kind == kind;
    return count;
}

int standin_device_users(int device) { return device_users[device]; }

size_t item_size(int64_t dtype) {
    static const size_t sizes[] = {4, 2, 1, 4, 1, 0, 2, 2, 4, 8, 8, 8, 1, [16] = 8, 16, [27] = 2,
                                   [INT4] = 1};
    return dtype >= 0 && dtype <= INT4 ? sizes[dtype] : 0;
}

static Object *allocation(uintptr_t address, size_t size) {
    for (Object *x = objects; x < objects + object_count; x++)
        if (x->kind == MEMORY && address >= x->address && address + size <= x->address + x->size)
            return x;
    return NULL;
}

char *host_bytes(uintptr_t address, size_t size) {
    Object *memory = allocation(address, size);
    if (!memory) return fault("%zu bytes at %#lx are not device memory", size, address), NULL;
    return (char *)memory->pointer + (address - memory->address);
}

static bool is_in_use(Object *memory) {
    for (Object *stream = objects; stream < objects + object_count; stream++) {
        if (stream->kind != STREAM) continue;
        for (aclOpExecutor *call = ((Stream *)stream->pointer)->first; call; call = call->next) {
            if (allocation(call->workspace, 0) == memory) return true;
            for (Argument *given = call->arguments; given < call->arguments + call->count; given++)
                for (uint64_t i = 0; i < given->count; i++)
                    if (allocation(given->tensors[i].address, 0) == memory) return true;
        }
    }
    return false;
}

void enqueue(void *pointer, aclOpExecutor *call) {
    Stream *stream = pointer;
    *(stream->first ? &stream->last->next : &stream->first) = call;
    stream->last = call;
}

void release(aclOpExecutor *call) {
    for (int i = 0; i < call->count; i++) free(call->arguments[i].tensors);
}

static int run(aclOpExecutor *call) {
    for (Argument *given = call->arguments; given < call->arguments + call->count; given++)
        for (aclTensor *x = given->tensors; x < given->tensors + given->count; x++)
            if (!(x->host = host_bytes(x->address, x->storage * item_size(x->dtype)))) return MISUSE;
    char *scratch = call->workspace_size ? host_bytes(call->workspace, call->workspace_size) : NULL;
    if (scratch) memset(scratch, 0xAB, call->workspace_size);
    if (call->kernel) return call->kernel(call->arguments), 0;
    return standin_handler ? standin_handler(call) : fault("%s has no kernel", call->api);
}

int aclInit(const char *config) {
    ENTER(false);
    if (standin_initialized) return unlock(refuse(100002, "initialized already"));
    standin_initialized = 1;
    return unlock(config ? fault("aclInit with a configuration") : 0);
}

int aclFinalize(void) {
    ENTER(false);
    if (!standin_initialized || device_users[0] || device_users[1]) fault("aclFinalize too early");
    standin_initialized = 0;
    return unlock(0);
}

const char *aclGetRecentErrMsg(void) {
    strcpy(taken_message, message);
    message[0] = 0;
    return taken_message[0] ? taken_message : NULL;
}

const char *aclrtGetSocName(void) { return "StandIn"; }

int aclrtGetDeviceCount(uint32_t *count) {
    ENTER(false);
    *count = standin_devices;
    return unlock(0);
}

int aclrtSetDevice(int32_t id) {
    ENTER(false);
    if (!standin_initialized || id < 0 || id >= standin_devices) return unlock(fault("no device"));
    ++*(context = &device_users[id]);
    return unlock(0);
}

int aclrtResetDevice(int32_t id) {
    ENTER(false);
    if (!device_users[id]) return unlock(fault("aclrtResetDevice once too often"));
    if (!--device_users[id] && context == &device_users[id]) context = NULL;
    return unlock(0);
}

int aclrtGetCurrentContext(void **current) {
    ENTER(false);
    if (!context || !*context) return unlock(refuse(NO_CONTEXT, "the thread has no context"));
    *current = context;
    return unlock(0);
}

int aclrtSetCurrentContext(void *wanted) {
    ENTER(false);
    if (wanted != device_users && wanted != device_users + 1) return unlock(fault("not a context"));
    context = wanted;
    return unlock(0);
}

int aclrtCreateStream(void **stream) {
    ENTER(true);
    *stream = create(STREAM, sizeof(Stream));
    find(*stream, STREAM)->address = (uintptr_t)context;
    return unlock(0);
}

int aclrtDestroyStream(void *stream) {
    ENTER(true);
    if (is_live(stream, STREAM) && ((Stream *)stream)->first) fault("destroying a busy stream");
    return unlock(destroy(stream, STREAM));
}

/* An injected failure is a kernel's: the queue is gone, and its work is not done. */
int aclrtSynchronizeStream(void *pointer) {
    lock();
    int status = count_step(__func__, true);
    Object *object = find(pointer, STREAM);
    if (!object || object->address != (uintptr_t)context)
        return unlock(fault("not a stream of the current context"));
    for (Stream *stream = pointer; stream->first;) {
        aclOpExecutor *call = stream->first;
        if (!status) status = run(call);
        stream->first = call->next;
        release(call);
        free(call);
    }
    return unlock(status);
}

int aclrtMalloc(void **address, size_t size, int policy) {
    ENTER(true);
    if (!size || policy != 0) return unlock(fault("aclrtMalloc of %zu, policy %d", size, policy));
    if (size > 1 << 28)
        return unlock(refuse(207001, "out of device memory: the stand-in has 256 MiB"));
    Object *memory = find(memset(create(MEMORY, size), 0xCD, size), MEMORY);
    *address = (void *)(memory->address = next_address);
    next_address += (size / 64 + 2) * 64;
    return unlock(0);
}

int aclrtFree(void *address) {
    ENTER(true);
    Object *memory = allocation((uintptr_t)address, 0);
    if (!memory || memory->address != (uintptr_t)address) return unlock(fault("double free"));
    if (is_in_use(memory)) fault("aclrtFree before the stream is synchronised");
    return unlock(destroy(memory->pointer, MEMORY));
}

int aclrtMemcpy(void *destination, size_t room, const void *source, size_t size, int kind) {
    ENTER(true);
    uintptr_t device = (uintptr_t)(kind == 1 ? destination : source);
    uintptr_t host = (uintptr_t)(kind == 1 ? source : destination);
    if (kind < 1 || kind > 2 || size > room || host >> 48) return unlock(fault("wrong aclrtMemcpy"));
    char *bytes = host_bytes(device, size);
    if (!bytes) return unlock(MISUSE);
    if (is_in_use(allocation(device, size))) fault("aclrtMemcpy before the stream is synchronised");
    memcpy(kind == 1 ? bytes : destination, kind == 1 ? source : bytes, size);
    return unlock(0);
}
