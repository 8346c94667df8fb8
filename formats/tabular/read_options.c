#include "formats/tabular/read_options.h"

#include "common/base/decimal.h"
#include "formats/tabular/cell.h"
#include "protocol/reader.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static bool is_either(const char *text, const char *word, const char *other)
{
    return strcmp(text, word) == 0 || strcmp(text, other) == 0;
}

gb_header_choice gb_read_header(const gb_read_options *options)
{
    if (!options->header)
        return GB_HEADER_GUESS;
    return options->header[0] == 'y' ? GB_HEADER_PRESENT : GB_HEADER_ABSENT;
}

char gb_read_decimal(const gb_read_options *options)
{
    if (!options->decimal)
        return 0;
    return is_either(options->decimal, "point", ".") ? '.' : ',';
}

const char *gb_read_separator(const gb_read_options *options)
{
    const char *text = options->separator;
    if (text && is_either(text, "tab", "\\t"))
        return "\t";
    return text && strcmp(text, "space") == 0 ? " " : text;
}

bool gb_read_is_missing(const gb_read_options *options, gb_datum cell)
{
    static const gb_notation either = {.plain_points = true};
    for (size_t i = 0; i < options->missing.count; i++) {
        const char *word = options->missing.items[i];
        if (cell.type == GB_DATUM_TEXT && cell.text.size == strlen(word) &&
            strncasecmp(cell.text.data, word, cell.text.size) == 0)
            return true;
        char *end = NULL;
        const double number = isalpha((unsigned char)*word) ? NAN : gb_decimal_parse(word, &end);
        double value = NAN;
        if (end && end > word && !*end && gb_datum_read(cell, either, &value) == GB_CELL_NUMBER &&
            (value == number || (cell.type == GB_DATUM_REAL && value == (float)number)))
            return true;
    }
    return false;
}

gb_status gb_read_check_separator(const char *text, gb_error *err)
{
    const char *separator = gb_read_separator(&(gb_read_options){.separator = text});
    bool fits = *separator && strlen(separator) <= GB_LONGEST_SEPARATOR &&
                !(separator[0] == ' ' && separator[1]); /* blanks around cells are dropped anyway */
    for (const char *at = separator; *at; at++)
        fits &= !isalnum((unsigned char)*at) && !strchr("\"\r\n", *at);
    return fits ? GB_OK
                : gb_fail(err, GB_INVALID_ARGUMENT, "takes punctuation, tab or space, not '%s'",
                          text);
}

gb_status gb_read_check_decimal(const char *text, gb_error *err)
{
    return is_either(text, "point", ".") || is_either(text, "comma", ",")
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT, "takes point or comma, not '%s'", text);
}

gb_status gb_read_check_header(const char *text, gb_error *err)
{
    return is_either(text, "yes", "no")
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT, "takes yes or no, not '%s'", text);
}

void gb_read_options_write(const gb_read_options *options, gb_node map)
{
    const gb_node own = gb_put_map(map, "reading");
    gb_put_opt_str(own, "format", options->format);
    gb_put_opt_str(own, "encoding", options->encoding);
    gb_put_opt_str(own, "separator", options->separator);
    gb_put_opt_str(own, "decimal", options->decimal);
    gb_put_opt_str(own, "header", options->header);
    gb_put_u64(own, "max_bad_rows", options->max_bad_rows);
    const gb_node missing = gb_put_list(own, "missing");
    for (size_t i = 0; i < options->missing.count; i++)
        gb_put_str(missing, NULL, options->missing.items[i]);
}

gb_status gb_read_options_read(gb_node map, gb_read_options *options, gb_error *err)
{
    gb_reader in = gb_read(gb_field(map, "reading"), err);
    options->format = gb_opt_str(&in, "format", NULL);
    options->encoding = gb_opt_str(&in, "encoding", NULL);
    options->separator = gb_opt_str(&in, "separator", NULL);
    options->decimal = gb_opt_str(&in, "decimal", NULL);
    options->header = gb_opt_str(&in, "header", NULL);
    options->max_bad_rows = gb_need_u64(&in, "max_bad_rows", 0, UINT64_MAX);
    const gb_node missing = gb_need_list(&in, "missing");
    GB_TRY(in.status);
    const size_t count = gb_length(missing);
    options->missing = (gb_strings){gb_msg_scratch(map.msg, (count + 1) * sizeof(char *)), count};
    for (size_t i = 0; i < count; i++)
        GB_TRY(gb_node_str(gb_item(missing, i), &options->missing.items[i], err));
    return options->separator ? gb_read_check_separator(options->separator, err) : GB_OK;
}
