/* A stand-in for libcuda with two GPUs, an sm_90 and an sm_100. Kernels do nothing, but each block
   takes a microsecond of its clock. It refuses a cubin or a function of the other GPU, as the real
   one does. If MOCK_LOG names a file, each launch adds a line to it. Tests may call the
   functions whose names start with `mock`. MOCK_FAILURE makes each launch "fault", "crash" or "hang".
   A graph records nothing: its kernels count as launched when they are captured. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* scripts/test-toolchains gives its own. */
#ifndef FIRST_ARCH
#define FIRST_ARCH 90
#endif
#ifndef MULTIPROCESSORS
#define MULTIPROCESSORS 4
#endif

enum { INVALID_HANDLE = 400, NO_BINARY_FOR_GPU = 209, ILLEGAL_ADDRESS = 700, INVALID_CLUSTER_SIZE = 912 };
typedef struct { int sm; } Gpu;
typedef struct { Gpu *gpu; char *name; int large_clusters; } Function;
static Gpu gpus[2] = {{FIRST_ARCH}, {100}};
static __thread Gpu *current;
static double milliseconds;
static FILE *log_file;

/* Makes every later call of one function fail. */
static char failing[64];
static int failure;
void mockFail(const char *function, int status) { strcpy(failing, function); failure = status; }
#define MAY_FAIL if (!strcmp(failing, __func__)) return failure

/* One stream at a time can be captured, in the global mode. A call that the real driver forbids
   during a capture ruins it. */
enum { UNSUPPORTED = 900, INVALIDATED = 901, ISOLATION = 905, CAPTURED_EVENT = 907, RELAXED = 2 };
static void *captured;
static int ruined;
static __thread int capture_mode;
static int is_captured(void *stream) { return captured && stream == captured; }
static int ruin(int status) { ruined = 1; return status; }
#define NOT_IN_A_CAPTURE if (captured && capture_mode != RELAXED) return ruin(UNSUPPORTED)
int cuStreamBeginCapture_v2(void *stream) { captured = stream; ruined = 0; return 0; }
int cuStreamEndCapture(void *stream) { captured = NULL; return ruined ? INVALIDATED : 0; }
static int per_thread_waits;
int mockPerThreadWaits(void) { return per_thread_waits; }
int cuStreamSynchronize(void *stream) {
    if (stream == (void *)2) per_thread_waits++;
    return is_captured(stream) ? ruin(UNSUPPORTED) : 0;
}
int cuStreamIsCapturing(void *stream, int *state) { *state = is_captured(stream); return 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

/* Has each context that is made from now on offer memory pools. */
static int offers_pools;
void mockOfferPools(void) { offers_pools = 1; }

int cuInit(unsigned flags) {
    if (!log_file && getenv("MOCK_LOG")) log_file = fopen(getenv("MOCK_LOG"), "a");
    return 0;
}
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuGetErrorName(unsigned status, const char **text) { *text = "MOCK"; return status > 999; }
int cuGetErrorString(int status, const char **text) { *text = "refused by the mock"; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int len, int device) { snprintf(name, len, "Mock %d", device); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1ul << 32; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == 115) return *value = offers_pools, 0;
    switch (attribute) {
        case 16: *value = MULTIPROCESSORS; break;
        case 38: *value = 4096; break; /* the size of the L2 cache */
        case 75: *value = gpus[device].sm / 10; break;
        case 76: *value = gpus[device].sm % 10; break;
        default: *value = 0;
    }
    return 0;
}
int cuDevicePrimaryCtxRetain(Gpu **context, int device) { MAY_FAIL; *context = &gpus[device]; return 0; }
int cuCtxCreate_v4(Gpu **context, void *parameters, unsigned flags, int device) {
    current = *context = malloc(sizeof(Gpu));
    *current = gpus[device];
    return 0;
}
int cuCtxGetCurrent(Gpu **context) { *context = current; return 0; }
int cuCtxSetCurrent(Gpu *context) { current = context; return 0; }
int cuStreamCreate(void **stream, unsigned flags) { MAY_FAIL; *stream = malloc(1); return 0; }

/* Each allocation follows a header, whose first byte says whether a capture made it. */
enum { HEADER = 256, INVALID_VALUE = 1 };
static _Atomic int allocations;
int mockAllocations(void) { return allocations; }
/* Has each allocation from now on hold this byte, as if an earlier one had left it. */
static int stale;
void mockStale(int byte) { stale = byte; }
static int allocate(char **address, size_t bytes, int in_capture) {
    *address = (char *)aligned_alloc(HEADER, HEADER + bytes) + HEADER;
    (*address)[-HEADER] = in_capture;
    memset(*address, stale, stale ? bytes : 0);
    allocations++;
    return 0;
}
int cuMemAlloc_v2(char **address, size_t bytes) { MAY_FAIL; return allocate(address, bytes, 0); }
int cuMemFree_v2(char *address) { free(address - HEADER); allocations--; return 0; }
int cuMemPoolCreate(Gpu **pool) { MAY_FAIL; *pool = current; return 0; }
/* A pool holds a page for each allocation that it has ever made, until it is trimmed. */
static _Atomic int pooled;
int cuMemPoolGetAttribute(Gpu *pool, int attribute, uint64_t *bytes) { *bytes = 4096ul * pooled; return attribute != 5; }
int cuMemPoolTrimTo(Gpu *pool, size_t keep) { pooled = allocations; return 0; }
int cuMemAllocAsync(char **address, size_t bytes, void *stream) { return allocate(address, bytes, is_captured(stream)); }
int cuMemAllocFromPoolAsync(char **address, size_t bytes, void *pool, void *stream) { pooled++; return cuMemAllocAsync(address, bytes, stream); }
/* A graph can free only what a graph has allocated. */
int cuMemFreeAsync(char *address, void *stream) {
    return is_captured(stream) && !address[-HEADER] ? INVALID_VALUE : cuMemFree_v2(address);
}
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) { NOT_IN_A_CAPTURE; *address = malloc(bytes); return 0; }
int cuMemHostGetDevicePointer_v2(void **address, void *host, unsigned flags) { *address = host; return 0; }
#define COPY(name) int name(void *to, void *from, size_t bytes) { memmove(to, from, bytes); return 0; }
COPY(cuMemcpyHtoDAsync_v2) COPY(cuMemcpyDtoHAsync_v2) COPY(cuMemcpyDtoDAsync_v2)
COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2)
static _Atomic int fills;
int mockFills(void) { return fills; }
#define FILL(name, T) int name(T *to, T value, size_t len) { fills++; while (len) to[--len] = value; return 0; }
FILL(cuMemsetD8Async, uint8_t) FILL(cuMemsetD16Async, uint16_t) FILL(cuMemsetD32Async, uint32_t)

/* Bit 0 says that the plain memory of `owner` is open to `peer`, and bit 1 that its pool is. */
static int opened[2][2], has_path = 1;
int mockOpened(int owner, int peer) { return opened[owner][peer]; }
void mockCutPath(void) { has_path = 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = has_path; return 0; }
int cuCtxEnablePeerAccess(Gpu *owner, unsigned flags) {
    int *bits = &opened[owner - gpus][current - gpus];
    return *bits & 1 ? 704 : (*bits |= 1, 0);
}
typedef struct { int type, id, flags; } PoolAccess;
int cuMemPoolSetAccess(Gpu *pool, PoolAccess *access, size_t count) {
    if (access->type != 1 || access->flags != 3 || count != 1) return INVALID_VALUE;
    opened[pool - gpus][access->id] |= 2;
    return 0;
}

typedef struct { double time; void *stream; int is_captured; } Event;
int cuEventCreate(Event **event, unsigned flags) { *event = malloc(sizeof(Event)); return 0; }
int cuEventRecord(Event *event, void *stream) { *event = (Event){milliseconds, stream, is_captured(stream)}; return 0; }
int cuEventDestroy_v2(Event *event) { free(event); return 0; }
int cuEventElapsedTime_v2(float *time, Event *start, Event *end) { *time = end->time - start->time; return 0; }

/* The stream of the last event that was waited for, since the last call of this, or else -1. */
static intptr_t awaited = -1;
intptr_t mockAwaited(void) { intptr_t last = awaited; awaited = -1; return last; }
int cuEventSynchronize(Event *event) { NOT_IN_A_CAPTURE; awaited = (intptr_t)event->stream; return 0; }
int cuStreamWaitEvent(void *stream, Event *event) {
    if (is_captured(stream) && !event->is_captured) return ruin(ISOLATION);
    if (event->is_captured && !captured) return CAPTURED_EVENT;
    /* This would draw the stream into the capture, which then cannot end. */
    if (event->is_captured && !is_captured(stream)) ruined = 1;
    awaited = (intptr_t)event->stream;
    return 0;
}

int cuModuleLoadData(Gpu **module, const unsigned char *image) {
    /* A cubin has its architecture in the second byte of the ELF header's flags. */
    if (image[0] == 0x7f && image[0x31] != current->sm) return NO_BINARY_FOR_GPU;
    *module = current;
    return 0;
}
int cuModuleGetFunction(Function **function, Gpu *module, const char *name) {
    *function = malloc(sizeof(Function));
    **function = (Function){module, strdup(name)};
    return 0;
}
int cuFuncSetAttribute(Function *function, int attribute, int value) {
    if (attribute == 14) function->large_clusters = value;
    return 0;
}
/* Has every kernel from now on ask for a cluster of this size. */
static int cluster;
void mockCluster(int blocks) { cluster = blocks; }
/* Has each launch from now on note the parameter at this position, or none if it is negative. */
static int watched = -1;
void mockWatch(int position) { watched = position; }
/* Whether the last launch might start before its predecessor had ended. Also gives that parameter. */
static _Bool was_early;
static unsigned noted;
_Bool mockWasEarly(unsigned *parameter) { *parameter = noted; return was_early; }
static void *last_stream;
void *mockLastStream(void) { return last_stream; }
int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, void *stream, unsigned **parameters) {
    MAY_FAIL;
    was_early = 0;
    last_stream = stream;
    if (watched >= 0) noted = *parameters[watched];
    if (cluster > (function->large_clusters ? 16 : 8)) return INVALID_CLUSTER_SIZE;
    if (function->gpu != current) return INVALID_HANDLE;
    const char *failure = getenv("MOCK_FAILURE") ?: "";
    if (!strcmp(failure, "fault")) return ILLEGAL_ADDRESS;
    if (!strcmp(failure, "crash")) _exit(1);
    if (!strcmp(failure, "hang")) pause();
    milliseconds += 1e-3 * x * y * z;
    if (log_file) {
        fprintf(log_file, "sm_%d %s\n", current->sm, function->name);
        fflush(log_file);
    }
    return 0;
}
typedef struct { unsigned id, padding; int value; } Attribute;
typedef struct { unsigned grid[3], threads[3], shared_bytes; void *stream; Attribute *attributes; unsigned count; } Config;
int cuLaunchKernelEx(Config *config, Function *function, unsigned **parameters) {
    MAY_FAIL;
    int status = cuLaunchKernel(function, config->grid[0], config->grid[1], config->grid[2], 1, 1, 1, 0, config->stream, parameters);
    was_early = config->count == 1 && config->attributes->id == 6 && config->attributes->value == 1;
    return status;
}

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuEventQuery) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuMemFreeHost) SUCCEEDS(cuGraphInstantiateWithFlags) SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy)
