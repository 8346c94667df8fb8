#include "engine/psf/psf.h"

#include "engine/digest.h"
#include "engine/psf/elementwise.h"
#include "engine/psf/function.h"
#include "engine/psf/plugin.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

static const gb_psf *const families[] = {
    gb_aggregate_psfs, gb_elementwise_psfs, gb_embed_psfs,
    gb_fill_psfs,      gb_optimizer_psfs,   gb_top_psfs,
};

struct gb_psf_table {
    const gb_psf **functions; /* sorted by name */
    size_t count;
    gb_msg *described;
    gb_library **libraries;
    size_t library_count;
};

static int by_name(const void *a, const void *b)
{
    return strcmp((*(const gb_psf *const *)a)->signature.name,
                  (*(const gb_psf *const *)b)->signature.name);
}

static void add(gb_psf_table *table, const gb_psf *psf)
{
    table->functions = gb_resize(table->functions, table->count + 1, sizeof *table->functions);
    table->functions[table->count++] = psf;
}

static void describe(gb_psf_table *table)
{
    qsort(table->functions, table->count, sizeof *table->functions, by_name);
    const gb_node list = gb_put_list(gb_root(table->described), "functions");
    for (size_t i = 0; i < table->count; i++)
        gb_signature_write(&table->functions[i]->signature, gb_put_map(list, NULL));
}

gb_psf_table *gb_psf_table_new(void)
{
    gb_psf_table *table = gb_alloc(1, sizeof *table);
    table->described = gb_msg_new();
    for (size_t i = 0; i < GB_COUNT(families); i++)
        for (const gb_psf *psf = families[i]; psf->signature.name; psf++)
            add(table, psf);
    describe(table);
    return table;
}

void gb_psf_table_destroy(gb_psf_table **tablep)
{
    gb_psf_table *table = GB_MOVE(*tablep);
    if (!table)
        return;
    gb_msg_destroy(&table->described);
    for (size_t i = 0; i < table->library_count; i++)
        gb_library_close(&table->libraries[i]);
    free(table->libraries);
    free(table->functions);
    free(table);
}

gb_node gb_psf_table_signatures(const gb_psf_table *table)
{
    return gb_field(gb_root(table->described), "functions");
}

static int name_against(const void *name, const void *function)
{
    return strcmp(name, (*(const gb_psf *const *)function)->signature.name);
}

static const gb_psf *find(const gb_psf_table *table, const char *name)
{
    const gb_psf **found =
        bsearch(name, table->functions, table->count, sizeof *table->functions, name_against);
    return found ? *found : NULL;
}

const gb_signature *gb_psf_table_find(const gb_psf_table *table, const char *name)
{
    const gb_psf *psf = find(table, name);
    return psf ? &psf->signature : NULL;
}

gb_status gb_psf_table_load_plugin(gb_psf_table *table, const char *path, gb_error *err)
{
    GB_AUTO(gb_library_close) gb_library *library = NULL;
    if (gb_library_open(path, &library, err) != GB_OK)
        return gb_explain(err, "plugin %s", path);
    const gb_psf *psf;
    for (size_t i = 0; (psf = gb_library_function(library, i)); i++)
        if (find(table, psf->signature.name))
            return gb_fail(err, GB_ALREADY_EXISTS, "plugin %s: there is already a function '%s'",
                           path, psf->signature.name);
    for (size_t i = 0; (psf = gb_library_function(library, i)); i++)
        add(table, psf);
    describe(table);
    table->libraries =
        gb_resize(table->libraries, table->library_count + 1, sizeof *table->libraries);
    table->libraries[table->library_count++] = GB_MOVE(library);
    return GB_OK;
}

static gb_status find_version(const gb_psf_table *table, const char *name, gb_node request,
                              const gb_psf **psf, gb_error *err)
{
    *psf = find(table, name);
    if (!*psf)
        return gb_fail(err, GB_UNKNOWN_FUNCTION, "there is no function '%.200s'", name);
    if (!gb_has(request, "versions"))
        return GB_OK;
    const uint32_t version = GB_MAX((*psf)->signature.version, 1);
    gb_reader in = gb_read(gb_field(request, "versions"), err);
    const uint64_t wanted = gb_opt_u64(&in, name, 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (wanted && wanted != version)
        return gb_fail(err, GB_UNKNOWN_FUNCTION,
                       "the call is for version %" PRIu64 " of '%s', and this shard has version %u",
                       wanted, name, version);
    return GB_OK;
}

/* A function uses only the rows that its arguments name, and if they name none it only fills. The
 * counts among an embedding function's groups are taken for rows too, which does no harm. */
static void tell_watcher(const gb_psf_call *call, gb_node request)
{
    const gb_signature *signature = &call->psf->signature;
    GB_AUTO(gb_free) uint64_t *rows = NULL;
    size_t count = 0;
    for (size_t i = 0; i < gb_signature_arity(signature); i++) {
        const gb_arg_kind kind = signature->params[i].kind;
        if (kind != GB_ARG_ROW && kind != GB_ARG_ROWS && (kind != GB_ARG_UINT32S || i > 0))
            continue;
        const gb_array ids =
            kind == GB_ARG_ROW ? (gb_array){GB_UINT64, 1, &call->args[i].row} : call->args[i].array;
        rows = gb_resize(rows, count + ids.count + 1, sizeof *rows);
        for (size_t k = 0; k < ids.count; k++) {
            rows[count] = kind == GB_ARG_UINT32S ? ((const uint32_t *)ids.data)[k]
                                                 : ((const uint64_t *)ids.data)[k];
            count += rows[count] < call->slice->layout.shape.rows;
        }
    }
    /* The embedding kernels also write to the padding after a row. */
    const gb_slice_watcher *watcher = call->slice->watcher;
    watcher->rows(watcher->context, rows, count,
                  signature->flags & GB_PSF_DIRECT ? (gb_node){0} : request);
}

gb_status gb_psf_run(gb_psf_table *table, gb_slice *slice, gb_node request, bool legacy,
                     gb_node reply, gb_error *err)
{
    gb_psf_call call = {.slice = slice, .legacy = legacy, .reply = reply};
    const gb_shape *shape = &slice->layout.shape;
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_str(&in, "function");
    GB_TRY(in.status);
    GB_TRY(find_version(table, name, request, &call.psf, err));
    const gb_signature *signature = &call.psf->signature;
    GB_TRY(gb_args_read(signature, request, shape, call.args, err));
    for (size_t i = 0; i < GB_MAX_ARGS; i++) {
        if (signature->params[i].kind != GB_ARG_FUNCTION)
            continue;
        GB_TRY(find_version(table, call.args[i].function, request, &call.applied, err));
        GB_TRY(gb_args_check_function(signature, &call.applied->signature, shape, err));
    }
    if (signature->flags & GB_PSF_RANDOM)
        call.seed = gb_need_u64(&in, "seed", 0, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(call.psf->run(&call, err));
    if (signature->flags & GB_PSF_WRITES && gb_slice_is_watched(slice))
        tell_watcher(&call, request);
    return GB_OK;
}

size_t gb_psf_operands(const gb_psf_table *table, const gb_slice *slice, gb_node request,
                       gb_psf_operand operands[GB_MAX_ARGS])
{
    gb_error ignored;
    gb_reader in = gb_read(request, &ignored);
    const gb_psf *psf = find(table, gb_need_str(&in, "function"));
    gb_arg args[GB_MAX_ARGS];
    if (!psf || psf->signature.merge == GB_MERGE_ROWS_COSINE ||
        psf->signature.merge == GB_MERGE_ROWS_DOT ||
        gb_args_read(&psf->signature, request, &slice->layout.shape, args, &ignored) != GB_OK)
        return 0;
    const bool writes_last = psf->run == gb_elementwise_run;
    size_t count = 0;
    for (size_t i = 0; i < gb_signature_arity(&psf->signature); i++) {
        if (psf->signature.params[i].kind == GB_ARG_ROW)
            operands[count++] = (gb_psf_operand){.row = args[i].row, .written = !writes_last};
        else if (psf->signature.params[i].kind == GB_ARG_ROWS)
            operands[count++] = (gb_psf_operand){args[i].array, .written = true};
    }
    if (count)
        operands[count - 1].written = true;
    return count;
}

static bool is_plugin(const gb_psf_table *table, const gb_psf *psf)
{
    const gb_psf *each;
    for (size_t k = 0; k < table->library_count; k++)
        for (size_t i = 0; (each = gb_library_function(table->libraries[k], i)); i++)
            if (each == psf)
                return true;
    return false;
}

static bool is_inexact(const gb_psf_table *table, const gb_psf *psf)
{
    static const char *const use_libm[] = {"exp",           "expm1",         "log",
                                           "log10",         "log1p",         "pow",
                                           "random_normal", "xavier_normal", "kaiming_normal"};
    for (size_t i = 0; i < GB_COUNT(use_libm); i++)
        if (strcmp(psf->signature.name, use_libm[i]) == 0)
            return true;
    return is_plugin(table, psf);
}

const char *gb_psf_digest_if_inexact(const gb_psf_table *table, const gb_slice *slice,
                                     gb_node request, uint64_t *digest)
{
    gb_error checked; /* by gb_psf_run */
    gb_reader in = gb_read(request, &checked);
    const gb_psf *psf = find(table, gb_need_str(&in, "function"));
    gb_arg args[GB_MAX_ARGS];
    if (!psf || gb_args_read(&psf->signature, request, &slice->layout.shape, args, &checked))
        return NULL;
    const gb_psf *inexact = is_inexact(table, psf) ? psf : NULL;
    const gb_param *params = psf->signature.params;
    const size_t arity = gb_signature_arity(&psf->signature);
    for (size_t i = 0; i < arity; i++)
        if (params[i].kind == GB_ARG_FUNCTION && is_inexact(table, find(table, args[i].function)))
            inexact = find(table, args[i].function);
    *digest = 0;
    for (size_t i = 0; inexact && i < arity; i++)
        if (params[i].kind == GB_ARG_ROW)
            *digest = gb_slice_digest_row(slice, args[i].row, *digest);
    return inexact ? inexact->signature.name : NULL;
}

char *gb_psf_table_list_plugins(const gb_psf_table *table)
{
    char *text = gb_strdup("");
    for (size_t i = 0; i < table->count; i++) {
        const gb_signature *signature = &table->functions[i]->signature;
        if (!is_plugin(table, table->functions[i]))
            continue;
        GB_AUTO(gb_free) char *before = text;
        text = gb_format("%s%s%s version %u", before, *before ? ", " : "", signature->name,
                         signature->version);
    }
    return text;
}
