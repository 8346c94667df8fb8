/* Includes the file EACH_ISA once for each instruction set. That file finds NAME, which appends the
 * set's name, TARGET for its functions, and the operations below. */

#include "common/system/cpu.h"

#include <string.h>

#define vector NAME(vector)
#define LANES (sizeof(vector) / sizeof(float))
#define AT(row, col) (*(vector *)((row) + (col)))

typedef float vector_portable __attribute__((vector_size(16), may_alias));

#ifdef __aarch64__
#include <arm_neon.h>
#define multiply_add(a, b, c) vfmaq_f32(c, a, b)
#define fused_multiply_add multiply_add
#else
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define fused_multiply_add fused_portable

/* It rounds once on every CPU, as what a shard stores must. That is slow on those without FMA. */
GB_INLINE vector_portable fused_portable(vector_portable a, vector_portable b, vector_portable c)
{
    return (vector_portable){__builtin_fmaf(a[0], b[0], c[0]), __builtin_fmaf(a[1], b[1], c[1]),
                             __builtin_fmaf(a[2], b[2], c[2]), __builtin_fmaf(a[3], b[3], c[3])};
}
#endif

GB_INLINE vector_portable fold_pairs(vector_portable a, vector_portable b)
{
    return (vector_portable){a[0], a[2], b[0], b[2]} + (vector_portable){a[1], a[3], b[1], b[3]};
}

/* Each `fold` stores the sum of the lanes of each of eight vectors. */
GB_INLINE void fold_portable(const vector_portable *v, float *sums)
{
    const vector_portable folded[] = {fold_pairs(fold_pairs(v[0], v[1]), fold_pairs(v[2], v[3])),
                                      fold_pairs(fold_pairs(v[4], v[5]), fold_pairs(v[6], v[7]))};
    memcpy(sums, folded, sizeof folded);
}

#define NAME(name) name##_portable
#define TARGET
#define splat(x) ((vector_portable){x, x, x, x})
#include EACH_ISA
#undef NAME
#undef TARGET
#undef splat
#undef multiply_add
#undef fused_multiply_add

#ifdef __x86_64__
#include <immintrin.h>

#define fused_multiply_add multiply_add

typedef __m256 vector_avx2;

GB_TARGET_AVX2 GB_INLINE void fold_avx2(const __m256 *v, float *sums)
{
    const __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
    const __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
    _mm256_storeu_ps(sums,
                     _mm256_blend_ps(low, high, 0xF0) + _mm256_permute2f128_ps(low, high, 0x21));
}

#define NAME(name) name##_avx2
#define TARGET GB_TARGET_AVX2
#define splat _mm256_set1_ps
#define multiply_add _mm256_fmadd_ps
#include EACH_ISA
#undef NAME
#undef TARGET
#undef splat
#undef multiply_add

typedef __m512 vector_avx512;

/* Within each 128 bits: the sums of a, b, c and d. Blends spare the one port that shuffles. */
GB_TARGET_AVX512 GB_INLINE __m512 fold_four(const __m512 *v)
{
    const __m512 ab =
        _mm512_mask_blend_ps(0xCCCC, v[0], v[1]) + _mm512_shuffle_ps(v[0], v[1], 0x4E);
    const __m512 cd =
        _mm512_mask_blend_ps(0xCCCC, v[2], v[3]) + _mm512_shuffle_ps(v[2], v[3], 0x4E);
    return _mm512_shuffle_ps(ab, cd, 0x88) + _mm512_shuffle_ps(ab, cd, 0xDD);
}

GB_TARGET_AVX512 GB_INLINE void fold_avx512(const __m512 *v, float *sums)
{
    const __m512 low = fold_four(v);
    const __m512 high = fold_four(v + 4);
    const __m512 both =
        _mm512_mask_blend_ps(0xFF00, low, high) + _mm512_shuffle_f32x4(low, high, 0x4E);
    _mm256_storeu_ps(sums, _mm512_castps512_ps256(_mm512_shuffle_f32x4(both, both, 0x08) +
                                                  _mm512_shuffle_f32x4(both, both, 0x0D)));
}

#define NAME(name) name##_avx512
#define TARGET GB_TARGET_AVX512
#define splat _mm512_set1_ps
#define multiply_add _mm512_fmadd_ps
#include EACH_ISA
#undef NAME
#undef TARGET
#undef splat
#undef multiply_add
#endif
