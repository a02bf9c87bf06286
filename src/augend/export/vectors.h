/* Reads the test vectors and compares results with them, in C or C++. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct buffer {
    const char *name, *file, *expected;
    size_t bytes, itemsize;
    int exponent_bits, has_infinity; /* Of a float type. */
    int is_signed; /* Of an integer type. */
    double tolerance; /* As a share of the largest finite value. With 0, the bits must agree. */
};

static void need(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(2);
}

static void load(void *data, size_t bytes, const char *path) {
    FILE *file = fopen(path, "rb");
    need(file && fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF, path);
    fclose(file);
}

static uint64_t bits_at(const struct buffer *buffer, const void *data, size_t n) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + n * buffer->itemsize, buffer->itemsize);
    return bits;
}

static double float_at(const struct buffer *buffer, const void *data, size_t n) {
    int last = 8 * (int)buffer->itemsize - 1, fraction = last - buffer->exponent_bits;
    int top = (1 << buffer->exponent_bits) - 1;
    uint64_t bits = bits_at(buffer, data, n), one = (uint64_t)1 << fraction, low = bits % one;
    int field = (int)(bits >> fraction) & top;
    double size = ldexp((double)(field ? low + one : low), (field ? field : 1) - top / 2 - fraction);
    if (field == top && buffer->has_infinity) size = low ? NAN : INFINITY;
    if (field == top && low == one - 1) size = NAN;
    return bits >> last ? -size : size;
}

static double number_at(const struct buffer *buffer, const void *data, size_t n) {
    if (buffer->exponent_bits) return float_at(buffer, data, n);
    uint64_t sign = (uint64_t)buffer->is_signed << (8 * buffer->itemsize - 1);
    return (double)(int64_t)((bits_at(buffer, data, n) ^ sign) - sign);
}

/* Processors give NaNs different signs, so all NaNs count as equal. Unless `is_verbose`, it
   prints only a disagreement. */
static int agrees(const struct buffer *buffer, const void *data, int is_verbose) {
    size_t count = buffer->bytes / buffer->itemsize, different = 0;
    int is_measured = buffer->exponent_bits || buffer->tolerance > 0;
    double largest = 0, worst = 0;
    void *expected = malloc(buffer->bytes + 1);
    need(expected != NULL, "malloc");
    load(expected, buffer->bytes, buffer->expected);
    for (size_t n = 0; n < count; n++) {
        int is_same = bits_at(buffer, data, n) == bits_at(buffer, expected, n);
        if (is_measured) {
            double got = number_at(buffer, data, n), wanted = number_at(buffer, expected, n);
            is_same |= isnan(got) && isnan(wanted);
            if (isfinite(wanted)) largest = fmax(largest, fabs(wanted));
            if (!is_same) worst = isnan(got - wanted) ? INFINITY : fmax(worst, fabs(got - wanted));
        }
        different += !is_same;
    }
    free(expected);
    double allowed = fmax(buffer->tolerance * largest, !buffer->exponent_bits);
    int passed = !different || (buffer->tolerance > 0 && worst <= allowed);
    if (passed && !is_verbose) return passed;
    if (different) printf("%s: %zu of %zu elements differ", buffer->name, different, count);
    else printf("%s: identical", buffer->name);
    if (different && is_measured) printf(", by at most %g; %g is allowed", worst, allowed);
    puts("");
    return passed;
}
