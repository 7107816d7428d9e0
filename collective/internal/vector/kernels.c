// Each kernel is written once as a plain loop, and compiled for every
// instruction set by being inlined into a function with that target.
#include "kernels.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

// Element i depends on no other, even when dst is one of the operands.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define EACH(T, result)                             \
  INDEPENDENT for (size_t i = 0; i < n; i++) {      \
    T x = ((const T *)a)[i], y = ((const T *)b)[i]; \
    (void)y;                                        \
    ((T *)dst)[i] = (T)(result);                    \
  }                                                 \
  break

// Like EACH, from a alone, with one type in and another out.
#define CONVERT(FROM, TO, result)              \
  INDEPENDENT for (size_t i = 0; i < n; i++) { \
    FROM x = ((const FROM *)a)[i];             \
    ((TO *)dst)[i] = (TO)(result);             \
  }                                            \
  break

// Sets the byte at dst to whether any element of a lies outside two limits.
#define OUTSIDE(T, value, least, most)             \
  {                                                \
    T low = 0, high = 0;                           \
    for (size_t i = 0; i < n; i++) {               \
      T x = ((const T *)a)[i];                     \
      x = (value);                                 \
      low = x < low ? x : low;                     \
      high = x > high ? x : high;                  \
    }                                              \
    *(char *)dst = low < (least) || high > (most); \
  }                                                \
  break

#define OPERANDS int op, void *dst, const void *a, const void *b, size_t n, int divisor

// The cases for a type T whose sums fit the type WIDE.
#define WIDER(T, WIDE)                  \
  case WEFT_WIDEN: CONVERT(T, WIDE, x); \
  case WEFT_MEAN: CONVERT(WIDE, T, x / divisor)

// Nothing is wider than 64 bits, so such an element becomes two, which are summed apart.
typedef struct { int64_t high, low; } halves;
typedef struct { double large, small; } magnitudes;

#define IN_HALVES(T)                                                           \
  case WEFT_WIDEN:                                                             \
    for (size_t i = 0; i < n; i++) {                                           \
      T x = ((const T *)a)[i];                                                 \
      ((halves *)dst)[i] = (halves){(int64_t)(x >> 32), (int64_t)(uint32_t)x}; \
    }                                                                          \
    break;                                                                     \
  case WEFT_MEAN: CONVERT(halves, T, ((__int128)x.high * 0x100000000 + x.low) / divisor)

// Large values are scaled down, which is exact for them and would lose small ones.
#define SCALE 0x1p32

INLINE double mean_of(magnitudes sum, int divisor) {
  double mean = sum.large / divisor * SCALE + sum.small / divisor;
  return isinf(mean) && isfinite(sum.large) ? copysign(DBL_MAX, mean) : mean;  // rounded up too far
}

#define BY_MAGNITUDE                                                                                              \
  case WEFT_WIDEN:                                                                                                \
    for (size_t i = 0; i < n; i++) {                                                                              \
      double x = ((const double *)a)[i];                                                                          \
      ((magnitudes *)dst)[i] = fabs(x) > DBL_MAX / SCALE ? (magnitudes){x / SCALE, -0.0} : (magnitudes){-0.0, x}; \
    }                                                                                                             \
    break;                                                                                                        \
  case WEFT_MEAN: CONVERT(magnitudes, double, mean_of(x, divisor))

// U is unsigned and at least as wide as int, so that overflow wraps as in Go.
#define INTEGER(T, U, MIN, MAX, WIDENING)                                            \
  INLINE void apply_##T(OPERANDS) {                                                  \
    switch (op) {                                                                    \
      case WEFT_SUM: EACH(T, (U)x + (U)y);                                           \
      case WEFT_PRODUCT: EACH(T, (U)x * (U)y);                                       \
      case WEFT_MIN: EACH(T, y < x ? y : x);                                         \
      case WEFT_MAX: EACH(T, y > x ? y : x);                                         \
      case WEFT_DIVIDE: EACH(T, x / divisor);                                        \
      case WEFT_MAY_OVERFLOW: OUTSIDE(T, x, (T)(MIN / divisor), (T)(MAX / divisor)); \
      WIDENING;                                                                      \
    }                                                                                \
  }

INTEGER(int8_t, uint32_t, INT8_MIN, INT8_MAX, WIDER(int8_t, int32_t))
INTEGER(int16_t, uint32_t, INT16_MIN, INT16_MAX, WIDER(int16_t, int64_t))
INTEGER(int32_t, uint32_t, INT32_MIN, INT32_MAX, WIDER(int32_t, int64_t))
INTEGER(int64_t, uint64_t, INT64_MIN, INT64_MAX, IN_HALVES(int64_t))
INTEGER(uint8_t, uint32_t, 0, UINT8_MAX, WIDER(uint8_t, int32_t))
INTEGER(uint16_t, uint32_t, 0, UINT16_MAX, WIDER(uint16_t, int64_t))
INTEGER(uint32_t, uint32_t, 0, UINT32_MAX, WIDER(uint32_t, int64_t))
INTEGER(uint64_t, uint64_t, 0, UINT64_MAX, IN_HALVES(uint64_t))

// Minimum and maximum follow Go's: a NaN wins, and -0 is below +0. They compare
// the bits as integers, since compilers will not vectorise comparisons that can trap.
// Of two NaNs the one with the greater bits wins, so that no order of operands shows.
#define ORDERED(v, MAX) ((v) < 0 ? (v) ^ (MAX) : (v))
#define IS_NAN(v, MAX, INF) (((v) & (MAX)) > (INF))
#define PICK(cmp, MAX, INF)                                                                      \
  ((IS_NAN(y, MAX, INF) & (!IS_NAN(x, MAX, INF) | (y > x))) |                                    \
           (!IS_NAN(y, MAX, INF) & !IS_NAN(x, MAX, INF) & (ORDERED(y, MAX) cmp ORDERED(x, MAX))) \
       ? y                                                                                       \
       : x)

// A sum may overflow unless each term is so far below infinity that the exponent
// has room for as many doublings as the count of terms has bits.
#define FLOATING(T, BITS, MAX, INF, WIDENING)                                                                \
  INLINE void apply_##T(OPERANDS) {                                                                          \
    switch (op) {                                                                                            \
      case WEFT_SUM: EACH(T, x + y);                                                                         \
      case WEFT_PRODUCT: EACH(T, x * y);                                                                     \
      case WEFT_MIN: EACH(BITS, PICK(<, MAX, INF));                                                          \
      case WEFT_MAX: EACH(BITS, PICK(>, MAX, INF));                                                          \
      case WEFT_DIVIDE: EACH(T, x / (T)divisor);                                                             \
      case WEFT_MAY_OVERFLOW: OUTSIDE(BITS, x & MAX, 0, INF - (INF & -INF) * (33 - __builtin_clz(divisor))); \
      WIDENING;                                                                                              \
    }                                                                                                        \
  }

FLOATING(float, int32_t, INT32_MAX, 0x7f800000, WIDER(float, double))
FLOATING(double, int64_t, INT64_MAX, 0x7ff0000000000000, BY_MAGNITUDE)

INLINE float from_bits(uint32_t bits) {
  float f;
  memcpy(&f, &bits, sizeof f);
  return f;
}

INLINE uint32_t to_bits(float f) {
  uint32_t bits;
  memcpy(&bits, &f, sizeof bits);
  return bits;
}

INLINE float widen_bfloat16(uint16_t h) { return from_bits((uint32_t)h << 16); }

INLINE uint16_t narrow_bfloat16(float f) {
  uint32_t bits = to_bits(f);
  uint32_t nearest = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : nearest) >> 16);
}

// Scaling by 2^112 moves the exponent's bias and normalises subnormals.
INLINE float widen_float16(uint16_t h) {
  uint32_t rest = (uint32_t)(h & 0x7fff) << 13;
  uint32_t special = (h & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return from_bits((uint32_t)(h & 0x8000) << 16 | to_bits(from_bits(rest) * 0x1p112f) | special);
}

INLINE uint16_t narrow_float16(float f) {
  uint32_t bits = to_bits(f), rest = bits & 0x7fffffff, h;
  if (rest > 0x7f800000) h = 0x7e00 | (rest >> 13 & 0x3ff);
  else if (rest >= 0x47800000) h = 0x7c00;
  else if (rest >= 0x38800000) h = (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
  else h = to_bits(from_bits(rest) + 0.5f) - 0x3f000000;  // the addition rounds to a multiple of 2^-24
  return (uint16_t)((bits >> 16 & 0x8000) | h);
}

#define HALF(name, INF)                                                                    \
  INLINE void apply_##name(OPERANDS) {                                                     \
    switch (op) {                                                                          \
      case WEFT_SUM: EACH(uint16_t, narrow_##name(widen_##name(x) + widen_##name(y)));     \
      case WEFT_PRODUCT: EACH(uint16_t, narrow_##name(widen_##name(x) * widen_##name(y))); \
      case WEFT_MIN: EACH(int16_t, PICK(<, INT16_MAX, INF));                               \
      case WEFT_MAX: EACH(int16_t, PICK(>, INT16_MAX, INF));                               \
      case WEFT_WIDEN: CONVERT(uint16_t, float, widen_##name(x));                          \
      case WEFT_MEAN: CONVERT(float, uint16_t, narrow_##name(x / (float)divisor));         \
    }                                                                                      \
  }

HALF(float16, 0x7c00)
HALF(bfloat16, 0x7f80)

INLINE void apply(int type, OPERANDS) {
#define CASE(label, T) case label: apply_##T(op, dst, a, b, n, divisor); break
  switch (type) {
    CASE(WEFT_INT8, int8_t);
    CASE(WEFT_INT16, int16_t);
    CASE(WEFT_INT32, int32_t);
    CASE(WEFT_INT64, int64_t);
    CASE(WEFT_UINT8, uint8_t);
    CASE(WEFT_UINT16, uint16_t);
    CASE(WEFT_UINT32, uint32_t);
    CASE(WEFT_UINT64, uint64_t);
    CASE(WEFT_FLOAT16, float16);
    CASE(WEFT_BFLOAT16, bfloat16);
    CASE(WEFT_FLOAT32, float);
    CASE(WEFT_FLOAT64, double);
  }
}

static void apply_baseline(int type, OPERANDS) { apply(type, op, dst, a, b, n, divisor); }

#ifdef __x86_64__

__attribute__((target("avx2"))) static void apply_avx2(int type, OPERANDS) {
  apply(type, op, dst, a, b, n, divisor);
}

__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))) static void apply_avx512(int type, OPERANDS) {
  apply(type, op, dst, a, b, n, divisor);
}

// float16 arithmetic with the processor's own conversions.
__attribute__((target("avx2,f16c"))) static void apply_f16c(OPERANDS) {
  const char *left = a, *right = b;
  char *out = dst;
  const size_t in_step = op == WEFT_MEAN ? 32 : 16, out_step = op == WEFT_WIDEN ? 32 : 16;
  for (; n >= 8; n -= 8, left += in_step, right += in_step, out += out_step) {
    __m256 x;
    if (op == WEFT_MEAN) x = _mm256_loadu_ps((const float *)left) / (float)divisor;
    else x = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)left));
    if (op == WEFT_SUM || op == WEFT_PRODUCT) {
      __m256 y = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)right));
      x = op == WEFT_SUM ? _mm256_add_ps(x, y) : _mm256_mul_ps(x, y);
    }
    if (op == WEFT_WIDEN) _mm256_storeu_ps((float *)out, x);
    else _mm_storeu_si128((__m128i *)out, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
  apply_float16(op, out, left, right, n, divisor);
}

// Every processor with AVX2 has F16C.
int weft_vector_level(void) {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return WEFT_AVX512;
  return __builtin_cpu_supports("avx2") ? WEFT_AVX2 : WEFT_BASELINE;
}

void weft_vector_apply(int level, int type, int op, char *dst, const char *a, const char *b,
                       size_t n, int divisor) {
  if (level == WEFT_BASELINE) apply_baseline(type, op, dst, a, b, n, divisor);
  else if (type == WEFT_FLOAT16 && op != WEFT_MIN && op != WEFT_MAX) apply_f16c(op, dst, a, b, n, divisor);
  else if (level == WEFT_AVX2) apply_avx2(type, op, dst, a, b, n, divisor);
  else apply_avx512(type, op, dst, a, b, n, divisor);
}

#else  // arm64's baseline already includes NEON

int weft_vector_level(void) { return WEFT_BASELINE; }

void weft_vector_apply(int level, int type, int op, char *dst, const char *a, const char *b,
                       size_t n, int divisor) {
  (void)level;
  apply_baseline(type, op, dst, a, b, n, divisor);
}

#endif
