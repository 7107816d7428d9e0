#ifndef WEFT_VECTOR_KERNELS_H
#define WEFT_VECTOR_KERNELS_H

#include <stddef.h>

enum {
  WEFT_INT8, WEFT_INT16, WEFT_INT32, WEFT_INT64,
  WEFT_UINT8, WEFT_UINT16, WEFT_UINT32, WEFT_UINT64,
  WEFT_FLOAT16, WEFT_BFLOAT16, WEFT_FLOAT32, WEFT_FLOAT64,
};

enum { WEFT_SUM, WEFT_PRODUCT, WEFT_MIN, WEFT_MAX, WEFT_DIVIDE, WEFT_MAY_OVERFLOW, WEFT_WIDEN, WEFT_MEAN };

// Instruction sets, each a superset of the one before.
enum { WEFT_BASELINE, WEFT_AVX2, WEFT_AVX512 };

// The best instruction set that this processor has.
int weft_vector_level(void);

// Sets dst[i] = a[i] op b[i] for n elements. The operations from WEFT_DIVIDE on
// read a alone, and are described in mean.go.
// dst may be a or b, but may not otherwise overlap them. Pointers to void would
// make cgo check each operand, which costs more than a short vector's arithmetic.
void weft_vector_apply(int level, int type, int op, char *dst, const char *a, const char *b,
                       size_t n, int divisor);

#endif
