/* Wraps PyTorch's table of DLPack functions, so that tensors on the CPU say that they are on the second GPU.
   The memory of the mock driver is the host's, so it can take them. */
typedef struct { void *data; int device_type, device_id; } Tensor;
typedef struct {
    unsigned version[2];
    void *earlier;
    int (*allocate)(Tensor *prototype, void **managed, void *context, void *set_error);
    void *from_object, *to_object;
    int (*describe)(void *object, Tensor *described);
    int (*current_stream)(int device_type, int device_id, void **stream);
} Table;

enum { CPU = 1, CUDA = 2, ORDINAL = 1 };
static Table real, wrapped;
void *stream;
int allocations;

static int allocate(Tensor *prototype, void **managed, void *context, void *set_error) {
    if (prototype->device_type != CUDA || prototype->device_id != ORDINAL) return -1;
    allocations++;
    *prototype = (Tensor){0, CPU, 0};
    return real.allocate(prototype, managed, context, set_error);
}

static int describe(void *object, Tensor *described) {
    int status = real.describe(object, described);
    *described = (Tensor){described->data, CUDA, ORDINAL};
    return status;
}

static int current_stream(int device_type, int device_id, void **current) {
    *current = stream;
    return device_type != CUDA || device_id != ORDINAL;
}

Table *wrap(Table *table) {
    real = wrapped = *table;
    wrapped.allocate = allocate;
    wrapped.describe = describe;
    wrapped.current_stream = current_stream;
    return &wrapped;
}
