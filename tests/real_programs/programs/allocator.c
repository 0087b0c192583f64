/* Two ways in which a real GPU allocator is less kind than the stand-in for CUDA.
 *
 * python_malloc is a pluggable allocator for torch that needs the GIL while torch holds its allocator's mutex, as in
 * vLLM's sleep mode. waiting_free stands for a cudaFree that waits for running kernels, here until a flag is set. */
#include <dlfcn.h>
#include <stddef.h>
#include <unistd.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int);

/* The runtime is the stand-in, or the one that torch has loaded. */
static void *runtime_function(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    const char *runtimes[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"};
    for (int each = 0; !function && each < 3; each++) {
        void *library = dlopen(runtimes[each], RTLD_NOW | RTLD_NOLOAD);
        function = library ? dlsym(library, name) : NULL;
    }
    return function;
}

void *python_malloc(size_t size, int device, void *stream) {
    int (*allocate)(void **, size_t) = runtime_function("cudaMalloc");
    void *memory = NULL;
    usleep(50);
    PyGILState_Release(PyGILState_Ensure());
    usleep(1000);
    allocate(&memory, size);
    return memory;
}

volatile int is_freeing, may_free = 1;

void waiting_free(void *memory, size_t size, int device, void *stream) {
    int (*release)(void *) = runtime_function("cudaFree");
    for (is_freeing = 1; !may_free;) usleep(1000);
    release(memory);
}
