#include "engine/psf/plugin.h"

#include "common/base/pace.h"
#include "engine/psf/aggregates.h"
#include "engine/psf/elementwise.h"

#include <ctype.h>
#include <dlfcn.h>
#include <gradbus/plugin.h>
#include <stdlib.h>

_Static_assert(GB_PLUGIN_MAX_ROWS < GB_MAX_OPERANDS, "a target may follow a plugin's rows");
_Static_assert(GB_MAX_OPERANDS + GB_PLUGIN_MAX_SCALARS <= GB_MAX_ARGS, "all arguments must fit");

/* Widened values of all rows stay in the first-level cache. */
enum { RUN = 256 };

typedef struct {
    gb_psf psf; /* first, so that a pointer to it leads to the rest */
    const gb_plugin_function *function;
    size_t rows;
    size_t scalars;
} adapter;

struct gb_library {
    void *handle;
    size_t count;
    adapter *adapters;
};

typedef union {
    double reals[RUN];
    int64_t integers[RUN];
} wide_run;

typedef struct {
    size_t count;
    wide_run rows[GB_PLUGIN_MAX_ROWS];
    wide_run out;
} run_values;

static void widen(gb_dtype dtype, const void *from, size_t count, wide_run *to)
{
    if (dtype == GB_FLOAT32)
        for (size_t i = 0; i < count; i++)
            to->reals[i] = ((const float *)from)[i];
    else if (dtype == GB_INT32)
        for (size_t i = 0; i < count; i++)
            to->integers[i] = ((const int32_t *)from)[i];
    else
        memcpy(to, from, count * sizeof(int64_t));
}

static void narrow(gb_dtype dtype, const wide_run *from, size_t count, void *to)
{
    if (dtype == GB_FLOAT32)
        for (size_t i = 0; i < count; i++)
            ((float *)to)[i] = (float)from->reals[i];
    else if (dtype == GB_INT32)
        for (size_t i = 0; i < count; i++)
            ((int32_t *)to)[i] = (int32_t)from->integers[i];
    else
        memcpy(to, from, count * sizeof(int64_t));
}

static const adapter *adapter_of(const gb_psf_call *call)
{
    return (const adapter *)(call->applied ? call->applied : call->psf);
}

static gb_plugin_values values_in(wide_run *run, bool integers)
{
    return integers ? (gb_plugin_values){.integers = run->integers}
                    : (gb_plugin_values){.reals = run->reals};
}

/* Runs the plugin's loop on the block's columns from `at`, as many as a run holds. */
static void compute(const gb_psf_call *call, const gb_block *block, size_t at, run_values *run)
{
    const adapter *a = adapter_of(call);
    const gb_dtype dtype = call->slice->layout.shape.dtype;
    const bool integers = gb_dtype_is_integer(dtype);
    double scalars[GB_PLUGIN_MAX_SCALARS];
    uint64_t cols[RUN];
    gb_pace(GB_PACE_WORK); /* nothing is known of what its loop costs */
    run->count = GB_MIN(RUN, block->count - at);
    memset(&run->out, 0, sizeof run->out);
    gb_plugin_block given = {run->count, .out = values_in(&run->out, integers), .scalars = scalars};
    for (size_t i = 0; i < a->rows; i++) {
        widen(dtype, (const char *)block->in[i] + at * gb_dtype_size(dtype), run->count,
              &run->rows[i]);
        given.rows[i] = values_in(&run->rows[i], integers);
    }
    const size_t first_scalar = gb_signature_arity(&a->psf.signature) - a->scalars;
    for (size_t i = 0; i < a->scalars; i++)
        scalars[i] = call->args[first_scalar + i].real;
    if (a->function->kind == GB_PLUGIN_INDEXED) {
        for (size_t i = 0; i < run->count; i++)
            cols[i] = gb_block_col(block, at + i);
        given.cols = cols;
    }
    (integers ? a->function->on_integers : a->function->on_reals)(&given);
}

static void update_kernel(const gb_block *block)
{
    const gb_psf_call *call = block->context;
    const gb_plugin_function *function = adapter_of(call)->function;
    const gb_dtype dtype = call->slice->layout.shape.dtype;
    const bool in_place = function->kind == GB_PLUGIN_UPDATE;
    run_values run;
    for (size_t at = 0; at < block->count; at += RUN) {
        compute(call, block, at, &run);
        for (size_t i = 0; i < (in_place ? function->written : 1); i++)
            narrow(dtype, in_place ? &run.rows[i] : &run.out, run.count,
                   (char *)block->out[i] + at * gb_dtype_size(dtype));
    }
}

static gb_status run_update(const gb_psf_call *call, gb_error *err)
{
    const gb_rows rows = gb_call_rows(call);
    gb_update update = {rows, rows, update_kernel, .block.context = call};
    update.targets.count = adapter_of(call)->function->written;
    return gb_rows_update(call->slice, &update, err);
}

typedef struct {
    const gb_psf_call *call;
    gb_reduction reduction;
} aggregation;

static void reduce_terms(const gb_block *block, gb_wide unstored, void *context)
{
    aggregation *state = context;
    run_values run;
    for (size_t at = 0; at < block->count; at += RUN) {
        compute(state->call, block, at, &run);
        const gb_block terms = {run.count,
                                {&run.out},
                                .cols = block->cols ? block->cols + at : NULL,
                                .first = block->first + at};
        gb_reduce(&terms, unstored, &state->reduction);
    }
}

static gb_status run_aggregate(const gb_psf_call *call, GB_UNUSED gb_error *err)
{
    const bool norm = call->psf->signature.merge == GB_MERGE_NORM;
    aggregation state = {call, gb_reduction_for(call, norm ? GB_SUM_SQUARES : GB_SUM_VALUES)};
    state.reduction.dtype = gb_dtype_is_integer(state.reduction.dtype) ? GB_INT64 : GB_FLOAT64;
    gb_rows_visit(call->slice, &state.reduction.rows, reduce_terms, &state);
    gb_reduction_put(&state.reduction, call->reply);
    return GB_OK;
}

static const struct {
    gb_status (*run)(const gb_psf_call *call, gb_error *err);
    unsigned flags;
    gb_merge_rule merge;
} kinds[] = {
    [GB_PLUGIN_ELEMENTWISE] = {gb_elementwise_run, GB_PSF_WRITES},
    [GB_PLUGIN_INDEXED] = {gb_elementwise_run, GB_PSF_WRITES | GB_PSF_INDEXED},
    [GB_PLUGIN_UPDATE] = {run_update, GB_PSF_WRITES},
    [GB_PLUGIN_SUM] = {run_aggregate, 0, GB_MERGE_SUM},
    [GB_PLUGIN_NORM] = {run_aggregate, 0, GB_MERGE_NORM},
    [GB_PLUGIN_MAX] = {run_aggregate, 0, GB_MERGE_MAX},
    [GB_PLUGIN_MIN] = {run_aggregate, 0, GB_MERGE_MIN},
    [GB_PLUGIN_ARGMAX] = {run_aggregate, 0, GB_MERGE_ARGMAX},
    [GB_PLUGIN_ARGMIN] = {run_aggregate, 0, GB_MERGE_ARGMIN},
};

static size_t count_names(const char *const *names, size_t most)
{
    size_t count = 0;
    while (count < most && names[count])
        count++;
    return count;
}

static bool is_identifier(const char *name)
{
    if (!name || !*name || isdigit((unsigned char)*name))
        return false;
    while (isalnum((unsigned char)*name) || *name == '_')
        name++;
    return *name == '\0';
}

/* What is wrong with a function, or NULL. */
static const char *fault_in(const gb_plugin_function *function, size_t rows)
{
    if (!is_identifier(function->name))
        return "its name must be letters, digits and _, with no digit first";
    if ((size_t)function->kind >= GB_COUNT(kinds))
        return "its kind is unknown";
    if (function->version == 0)
        return "it needs a version from 1";
    if (rows == 0)
        return "it needs a row";
    if (!function->on_reals)
        return "it needs on_reals";
    if (function->kind == GB_PLUGIN_UPDATE && (function->written == 0 || function->written > rows))
        return "'written' must be from 1 to the number of its rows";
    return NULL;
}

static gb_status adapt(const gb_plugin_function *function, adapter *a, gb_error *err)
{
    *a = (adapter){.function = function,
                   .rows = count_names(function->rows, GB_PLUGIN_MAX_ROWS),
                   .scalars = count_names(function->scalars, GB_PLUGIN_MAX_SCALARS)};
    const char *fault = fault_in(function, a->rows);
    if (fault)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s", fault);
    a->psf = (gb_psf){.run = kinds[function->kind].run, .kernel = update_kernel};
    const bool elementwise = a->psf.run == gb_elementwise_run;
    gb_signature *signature = &a->psf.signature;
    *signature = (gb_signature){
        .name = function->name,
        .summary = function->summary ? function->summary : "",
        .example = function->example ? function->example : "",
        .flags = kinds[function->kind].flags | (function->on_integers ? 0 : GB_PSF_FLOATS_ONLY),
        .merge = kinds[function->kind].merge,
        .version = function->version,
        .inputs = elementwise && a->scalars == 0 ? (uint32_t)a->rows : 0,
    };
    gb_param *param = signature->params;
    for (size_t i = 0; i < a->rows; i++)
        *param++ = (gb_param){function->rows[i], GB_ARG_ROW};
    if (elementwise)
        *param++ = (gb_param){"t", GB_ARG_ROW};
    for (size_t i = 0; i < a->scalars; i++)
        *param++ = (gb_param){function->scalars[i], GB_ARG_REAL};

    /* The merger must be able to read it, or it would turn the shard away. */
    GB_AUTO_MSG *written = gb_msg_new();
    gb_signature_write(signature, gb_root(written));
    return gb_signature_read(gb_root(written), &(gb_signature){0}, err);
}

static gb_status adapt_all(gb_library *library, const gb_plugin *plugin, gb_error *err)
{
    if (plugin->abi != GB_PLUGIN_ABI)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "it was built for plugin ABI %u, and this shard has ABI %d", plugin->abi,
                       GB_PLUGIN_ABI);
    library->count = plugin->count;
    library->adapters = gb_alloc(plugin->count, sizeof *library->adapters);
    for (size_t i = 0; i < plugin->count; i++) {
        const gb_plugin_function *function = &plugin->functions[i];
        if (adapt(function, &library->adapters[i], err) != GB_OK)
            return gb_explain(err, "function '%.200s'", function->name ? function->name : "");
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(plugin->functions[earlier].name, function->name) == 0)
                return gb_fail(err, GB_ALREADY_EXISTS, "it has two functions '%s'", function->name);
    }
    return GB_OK;
}

gb_status gb_library_open(const char *path, gb_library **library, gb_error *err)
{
    /* Without a slash, dlopen would search the system's libraries. */
    GB_AUTO(gb_free) char *file = gb_format("%s%s", strchr(path, '/') ? "" : "./", path);
    GB_AUTO(gb_library_close) gb_library *opened = gb_alloc(1, sizeof *opened);
    opened->handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!opened->handle)
        return gb_fail(err, GB_IO_ERROR, "%s", dlerror());
    const gb_plugin *plugin = dlsym(opened->handle, "gradbus_plugin");
    if (!plugin)
        return gb_fail(err, GB_INVALID_ARGUMENT, "it exports no functions with GB_PLUGIN");
    GB_TRY(adapt_all(opened, plugin, err));
    *library = GB_MOVE(opened);
    return GB_OK;
}

void gb_library_close(gb_library **libraryp)
{
    gb_library *library = GB_MOVE(*libraryp);
    if (!library)
        return;
    if (library->handle)
        dlclose(library->handle);
    free(library->adapters);
    free(library);
}

const gb_psf *gb_library_function(const gb_library *library, size_t index)
{
    return index < library->count ? &library->adapters[index].psf : NULL;
}
