#include "cli/report.h"

#include "cli/messages.h"
#include "common/base/text.h"
#include "common/system/json.h"
#include "common/system/options.h"

#include <inttypes.h>

void cli_warn(const char *text)
{
    if (cli_messages_are_json())
        cli_message_send(cli_message_new("warning", text));
    else
        fprintf(stderr, "gradbus: %s\n", text);
}

const char *cli_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

int cli_exit_code(gb_status status, const gb_error *err)
{
    if (status == GB_OK)
        return GB_EXIT_DONE;
    if (cli_messages_are_json()) {
        gb_msg *message = cli_message_new("error", err->text);
        gb_put_str(gb_root(message), "code", gb_status_name(status));
        cli_message_send(message);
    } else {
        cli_warn(err->text);
    }
    return GB_EXIT_FAILED;
}

static const char *key_at(gb_node map, size_t index)
{
    const char *key;
    gb_error ignored;
    gb_node_str(gb_key(map, index), &key, &ignored);
    return key;
}

void cli_print_json(gb_msg *reply)
{
    GB_AUTO_MSG *shown = gb_msg_new();
    const gb_node map = gb_root(reply);
    for (size_t i = 0; i < gb_length(map); i++)
        if (strcmp(key_at(map, i), "id") != 0)
            gb_put_copy(gb_root(shown), key_at(map, i), gb_item(map, i));
    gb_json_print(gb_root(shown), stdout);
}

void cli_print_fields(gb_node map, const char *const *skipped)
{
    for (size_t i = 0; i < gb_length(map); i++) {
        const char *const *skip = skipped;
        while (skip && *skip && strcmp(*skip, key_at(map, i)) != 0)
            skip++;
        if (skip && *skip)
            continue;
        GB_AUTO(gb_free) char *value = gb_json_text(gb_item(map, i));
        GB_AUTO(gb_free) char *field = gb_format(" %s=%s", key_at(map, i), value);
        gb_text_make_printable(field);
        fputs(field, stdout);
    }
}

void cli_print_names(FILE *to, const char *before, gb_node names, const char *after)
{
    for (size_t i = 0; i < gb_length(names); i++) {
        const char *name;
        if (gb_node_str(gb_item(names, i), &name, &(gb_error){0}) == GB_OK)
            fprintf(to, "%s%s%s\n", before, name, after);
    }
}

gb_status cli_print_object(gb_node fields, const char *separator, object_description *object,
                           gb_error *err)
{
    GB_TRY(description_read(fields, object, err));
    printf("%s%s", object->name, separator);
    gb_reader in = gb_read(fields, err);
    const gb_shape *shape = &object->shape;
    if (object->kind == OBJECT_MODEL) {
        printf("model, %s, %zu arrays, %" PRIu64 " merges%s", gb_need_str(&in, "dtype"),
               gb_length(gb_need_list(&in, "sizes")), gb_need_u64(&in, "merges", 0, UINT64_MAX),
               gb_opt_bool(&in, "converged") ? ", converged" : "");
    } else if (object->kind == OBJECT_TABLE) {
        printf("table, dim %zu, %s, lr %g", (size_t)object->table.dim,
               gb_optimizer_name(&object->table.optimizer), object->table.optimizer.lr);
    } else {
        printf("%s matrix, %s, %" PRIu64 " x ", shape->sparse ? "sparse" : "dense",
               gb_dtype_name(shape->dtype), shape->rows);
        if (shape->cols)
            printf("%" PRIu64, shape->cols);
        else
            printf("2^64");
    }
    if (gb_opt_bool(&in, "pending"))
        printf(", being created");
    return in.status;
}
