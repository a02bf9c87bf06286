/* The fields that a kernel reads of GGML's tensors, as llama.cpp's ET back end passes them. */
#ifndef AUGEND_GGML_DEVICE_H
#define AUGEND_GGML_DEVICE_H

#include <stdint.h>

enum { GGML_TYPE_F32 };

struct ggml_tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4]; /* extents, the innermost first */
    uint64_t nb[4]; /* strides in bytes */
    int32_t op;
    int32_t op_params[16];
    char unread[100];
    char *data;
    char rest[80];
};
_Static_assert(sizeof(struct ggml_tensor) == 336, "the size of GGML's own");

struct et_ggml_convolution {
    struct ggml_tensor filter, image, result;
};

static inline int et_starts_line(const struct ggml_tensor *tensor) {
    return tensor->data && (uint64_t)tensor->data % 64 == 0;
}

#endif
