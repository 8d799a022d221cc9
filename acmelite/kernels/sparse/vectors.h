// The processor's vectors, and other small things that the kernels share.

#pragma once

#include <stdint.h>

#ifndef LANES
#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// Without this, GCC may read the vector from memory again for each product.
#if LANES == 8 && defined(__AVX__) || defined(__AVX512F__)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector)
#endif

enum { ALIGNMENT = 64 };

static inline void *aligned(void *memory) {
    return (char *)memory + -(uintptr_t)memory % ALIGNMENT;
}

static inline int smaller(int a, int b) { return a < b ? a : b; }
