#include "trainers/mlp/blas.h"

#include "common/base/memory.h"
#include "common/system/cpu.h"

#include <dlfcn.h>
#include <stdlib.h>

/* From the CBLAS standard. Its header lies elsewhere on each system, and some don't say where. */
enum { CblasRowMajor = 101, CblasNoTrans = 111, CblasTrans = 112 };
static void (*sgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                     const float *a, int lda, const float *b, int ldb, float beta, float *c,
                     int ldc);

/* OpenBLAS reads these as it loads, and they can only be set safely before there are threads. */
__attribute__((constructor)) static void configure(void)
{
    /* Otherwise it starts a thread for each core. A worker has threads of its own. */
    setenv("OPENBLAS_NUM_THREADS", "1", true);
#ifdef __x86_64__
    /* It goes by the CPU's model, and gives one that is newer than itself its slowest kernels. */
    __builtin_cpu_init();
    static const char *const cores[] = {
        [GB_ISA_PORTABLE] = "Nehalem", [GB_ISA_AVX2] = "Haswell", [GB_ISA_AVX512] = "SkylakeX"};
    /* It knows the CPUs from before AVX2. A later one is portable only by GRADBUS_KERNELS. */
    if (__builtin_cpu_supports("avx2"))
        setenv("OPENBLAS_CORETYPE", cores[gb_cpu_isa()], false);
#endif
}

gb_status gb_blas_load(gb_error *err)
{
    if (sgemm)
        return GB_OK;
    void *library = dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_LOCAL);
    if (!library || !(sgemm = dlsym(library, "cblas_sgemm")))
        return gb_fail(err, GB_UNSUPPORTED, "networks need OpenBLAS (libopenblas0 on Debian): %s",
                       dlerror());
    return GB_OK;
}

void gb_blas_share(gb_blas_host host, size_t pieces, gb_piece_of_work *work, void *context)
{
    gb_error ignored;
    if (host.threads && pieces > 1)
        gb_threads_run(host.threads, pieces, work, context, &ignored);
    else
        for (size_t piece = 0; piece < pieces; piece++)
            work(context, piece, 0, &ignored);
}

/* Some rows of a product. Its pieces divide the longer side, since each packs the other anew. */
typedef struct {
    gb_factor a, b;
    float keep, *product;
    size_t first, rows, inner, cols, pieces;
} slice;

static size_t edge(size_t length, size_t piece, size_t pieces)
{
    enum { LINE_FLOATS = 16 };
    return piece == pieces ? length : length * piece / pieces / LINE_FLOATS * LINE_FLOATS;
}

static gb_status multiply_piece(void *context, size_t piece, unsigned thread, gb_error *err)
{
    (void)thread, (void)err;
    const slice *s = context;
    const bool by_rows = s->rows > s->cols;
    const size_t length = by_rows ? s->rows : s->cols;
    const size_t start = edge(length, piece, s->pieces);
    const size_t count = edge(length, piece + 1, s->pieces) - start;
    const size_t row = s->first + (by_rows ? start : 0), col = by_rows ? 0 : start;
    if (count > 0)
        sgemm(CblasRowMajor, s->a.transposed ? CblasTrans : CblasNoTrans,
              s->b.transposed ? CblasTrans : CblasNoTrans, (int)(by_rows ? count : s->rows),
              (int)(by_rows ? s->cols : count), (int)s->inner, 1,
              s->a.values + row * (s->a.transposed ? 1 : s->inner), (int)s->a.cols,
              s->b.values + col * (s->b.transposed ? s->inner : 1), (int)s->b.cols, s->keep,
              s->product + row * s->cols + col, (int)s->cols);
    return GB_OK;
}

void gb_blas_multiply(gb_factor a, gb_factor b, float keep, float *product, gb_blas_host host)
{
    enum { MULTIPLICATIONS_OF_A_SLICE = 1 << 28, LEAST_ROWS_OF_A_SLICE = 256 };
    /* Fewer take less time than waking a thread. */
    enum { MULTIPLICATIONS_OF_A_PIECE = 1 << 21 };
    const size_t threads = host.threads ? gb_threads_count(host.threads) : 1;
    const size_t rows = a.transposed ? a.cols : a.rows;
    slice s = {a, b, keep, .inner = a.transposed ? a.rows : a.cols,
               .cols = b.transposed ? b.rows : b.cols};
    s.product = product;
    const size_t most_rows =
        GB_MAX(threads * MULTIPLICATIONS_OF_A_SLICE / s.inner / s.cols, LEAST_ROWS_OF_A_SLICE);
    for (; s.first < rows; s.first += most_rows) {
        s.rows = GB_MIN(most_rows, rows - s.first);
        s.pieces =
            GB_MIN(GB_MAX(s.rows * s.inner * s.cols / MULTIPLICATIONS_OF_A_PIECE, 1), threads);
        gb_blas_share(host, s.pieces, multiply_piece, &s);
        if (host.keep_alive)
            host.keep_alive(host.context);
    }
}
