/* A plugin with a function of each kind: the Lion optimizer, a distance between rows, and ReLU.
 *
 *     cc -O3 -shared -fPIC plugin.c -o plugin.so
 *     gradbus-shard --plugin plugin.so ...
 */
#include <gradbus/plugin.h>

static void lion(const gb_plugin_block *block)
{
    double *w = block->rows[0].reals;
    double *m = block->rows[1].reals;
    const double *g = block->rows[2].reals;
    const double lr = block->scalars[0];
    const double beta1 = block->scalars[1];
    const double beta2 = block->scalars[2];
    for (size_t i = 0; i < block->count; i++) {
        const double direction = beta1 * m[i] + (1 - beta1) * g[i];
        w[i] -= lr * ((direction > 0) - (direction < 0));
        m[i] = beta2 * m[i] + (1 - beta2) * g[i];
    }
}

static void difference(const gb_plugin_block *block)
{
    for (size_t i = 0; i < block->count; i++)
        block->out.reals[i] = block->rows[0].reals[i] - block->rows[1].reals[i];
}

static void relu_reals(const gb_plugin_block *block)
{
    const double *x = block->rows[0].reals;
    for (size_t i = 0; i < block->count; i++)
        block->out.reals[i] = x[i] < 0 ? 0 : x[i];
}

static void relu_integers(const gb_plugin_block *block)
{
    const int64_t *x = block->rows[0].integers;
    for (size_t i = 0; i < block->count; i++)
        block->out.integers[i] = x[i] < 0 ? 0 : x[i];
}

static const gb_plugin_function functions[] = {
    {
        .name = "lion",
        .version = 1,
        .kind = GB_PLUGIN_UPDATE,
        .summary = "One step of the Lion optimizer on weights w with momentum m and gradient g.",
        .example = "0 1 2 0.0001 0.9 0.99",
        .rows = {"w", "m", "g"},
        .scalars = {"lr", "beta1", "beta2"},
        .written = 2,
        .on_reals = lion,
    },
    {
        .name = "distance",
        .version = 1,
        .kind = GB_PLUGIN_NORM,
        .summary = "The Euclidean distance between x and y.",
        .example = "0 1",
        .rows = {"x", "y"},
        .on_reals = difference,
    },
    {
        .name = "relu",
        .version = 1,
        .kind = GB_PLUGIN_ELEMENTWISE,
        .summary = "t = max(x, 0).",
        .example = "0 1",
        .rows = {"x"},
        .on_reals = relu_reals,
        .on_integers = relu_integers,
    },
};

GB_PLUGIN(functions);
