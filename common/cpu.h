/* What this machine offers: vector instructions, cores and memory. */
#pragma once

#include <stdint.h>

typedef enum { GB_ISA_PORTABLE, GB_ISA_AVX2, GB_ISA_AVX512 } gb_isa;

#ifdef __x86_64__
#define GB_TARGET_AVX2 __attribute__((target("avx2,fma")))
#define GB_TARGET_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")))
#endif

/* The widest set that the CPU has. GRADBUS_KERNELS=portable or avx2 narrows it. */
gb_isa gb_cpu_isa(void);
const char *gb_isa_name(gb_isa isa);

/* Cores that this process may use, within its affinity and its cgroup's quota. */
unsigned gb_cpu_count(void);

/* Bytes that this process could still use, within the machine's memory and its cgroup's limit. */
uint64_t gb_memory_available(void);
