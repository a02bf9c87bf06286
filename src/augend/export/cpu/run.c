/* Launches the test vectors, alone and then on threads, and compares the results.
   Run it in the export's folder. */
#include <pthread.h>

#include "vectors.h"
#include "run_buffers.h"

#define BUFFERS (sizeof buffers / sizeof *buffers)

/* The fill shows up anything that is read before it is written. */
static void *allocate(size_t bytes) {
    void *data = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    need(data != NULL, "aligned_alloc");
    return memset(data, 0xff, bytes);
}

struct share {
    augend_task *task;
    void *context;
    int64_t start, stop, worker;
    pthread_t thread;
};

static void *work(void *argument) {
    struct share *share = argument;
    for (int64_t n = share->start; n < share->stop; n++)
        share->task(share->context, n, share->worker);
    return NULL;
}

/* The simplest parallel_for. For speed, use a pool whose threads stay alive. */
static void on_threads(augend_task *task, void *context, int64_t count, int64_t threads) {
    struct share shares[THREADS];
    for (int64_t n = 0; n < threads; n++) {
        struct share share = {task, context, count * n / threads, count * (n + 1) / threads, n, 0};
        shares[n] = share;
        need(!pthread_create(&shares[n].thread, NULL, work, &shares[n]), "pthread_create");
    }
    for (int64_t n = 0; n < threads; n++) pthread_join(shares[n].thread, NULL);
}

static int passes(const void *packed, augend_parallel_for *loop) {
    void *scratch = allocate(SCRATCH_BYTES), *data[BUFFERS];
    for (size_t n = 0; n < BUFFERS; n++) {
        data[n] = allocate(buffers[n].bytes);
        if (buffers[n].file) load(data[n], buffers[n].bytes, buffers[n].file);
    }
    int status = RUN(packed, scratch, loop, data), passed = !status;
    if (status) printf("status %d\n", status);
    for (size_t n = 0; n < BUFFERS; n++) {
        if (buffers[n].expected) passed &= agrees(&buffers[n], data[n], 0);
        free(data[n]);
    }
    free(scratch);
    return passed;
}

int main(void) {
    void *packed = allocate(PACKED_BYTES), *scratch = allocate(SCRATCH_BYTES);
    int status = SETUP(packed, scratch);
    if (status == UNSUPPORTED_PROCESSOR) puts("this processor lacks one of: " FEATURES);
    else if (status) printf("status %d in the setup\n", status);
    int passed = !status && passes(packed, NULL) && (THREADS == 1 || passes(packed, on_threads));
    free(packed);
    free(scratch);
    puts(passed ? "PASS" : "FAIL");
    return !passed;
}
