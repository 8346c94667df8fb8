#include "common/system/options.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/system/json.h"
#include "protocol/array.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* Goes through every option of every table. */
#define EACH_OPTION(option, command)                                                               \
    for (size_t table_ = 0; table_ < GB_OPTION_TABLES; table_++)                                   \
        for ((option) = (command)->options[table_]; (option) && (option)->name; (option)++)

void gb_usage_error(const gb_command *command, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    gb_text_make_printable(text);
    fprintf(stderr, "%s: %s (see '%s --help')\n", command->name, text, command->name);
    exit(GB_EXIT_USAGE);
}

static void print_default(const gb_option *option)
{
    const uint64_t *whole = option->integer ? option->integer : option->bytes;
    if (option->no_default)
        return;
    if (option->required)
        printf(" (required)");
    else if (whole && (double)*whole >= option->least)
        printf(" (default %" PRIu64 ")", *whole);
    else if (option->real && *option->real >= option->least)
        printf(" (default %g)", *option->real);
    else if (option->text && *option->text)
        printf(" (default %s)", *option->text);
}

static void print_help(const gb_command *command)
{
    printf("Usage: %s %s\n\n%s\n", command->name, command->synopsis, command->summary);
    if (command->options[0])
        puts("\nOptions, each also an environment variable (--some-name is GRADBUS_SOME_NAME):");
    const gb_option *option;
    EACH_OPTION (option, command) {
        const char letter[] = {'-', option->letter, ',', '\0'};
        const int used = printf("  %3s --%s %s", option->letter ? letter : "", option->name,
                                option->value ? option->value : "");
        printf("%*s%s", GB_MAX(30 - used, 1), "", option->help);
        print_default(option);
        putchar('\n');
    }
    if (command->more_help)
        command->more_help();
}

/* For programs that pass flags on. */
static void print_flags(const gb_command *command)
{
    GB_AUTO_MSG *help = gb_msg_new();
    const gb_node list = gb_put_list(gb_root(help), "flags");
    const gb_option *option;
    EACH_OPTION (option, command) {
        const gb_node flag = gb_put_map(list, NULL);
        gb_put_str(flag, "name", option->name);
        if (option->value)
            gb_put_str(flag, "value", option->value);
        gb_put_bool(flag, "repeats", option->texts);
        gb_put_str(flag, "help", option->help);
    }
    gb_json_print(gb_root(help), stdout);
}

static gb_status parse_switch(const char *text, bool *on, gb_error *err)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < GB_COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *on = i % 2;
            return GB_OK;
        }
    }
    return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is neither true nor false", text);
}

static gb_status parse_size(const char *text, gb_number *number, gb_error *err)
{
    static const char units[] = "KMGT";
    char *unit = NULL;
    double size = strtod(text, &unit);
    const bool has_digits = unit != text;
    const char *power = *unit ? strchr(units, toupper((unsigned char)*unit)) : NULL;
    if (power) {
        size = ldexp(size, 10 * (int)(power - units + 1));
        unit += unit[1] == 'i' ? 2 : 1;
    }
    if (!has_digits || (*unit && strcasecmp(unit, "B") != 0))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is not a size such as 512M or 4G", text);
    *number = gb_real(floor(size));
    return GB_OK;
}

static gb_status set_number(const gb_option *option, const char *text, gb_error *err)
{
    gb_number number;
    GB_TRY(option->bytes ? parse_size(text, &number, err) : gb_number_parse(text, &number, err));
    if (!isfinite(number.real) || number.real < option->least)
        return gb_fail(err, GB_OUT_OF_RANGE, "%s is not a number of at least %.15g", text,
                       option->least);
    if (option->most && number.real > option->most)
        return gb_fail(err, GB_OUT_OF_RANGE, "%s is over the limit of %.15g", text, option->most);
    if (option->real)
        *option->real = number.real;
    else if (gb_number_store(number, GB_UINT64, option->bytes ? option->bytes : option->integer, 0,
                             err) != GB_OK)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is not a whole number", text);
    return GB_OK;
}

/* The lists last as long as the process, like argv. Keeping them here tells leak checkers so. */
static void *keep(void *memory)
{
    static void **kept;
    static size_t count;
    kept = gb_resize(kept, count + 1, sizeof *kept);
    return kept[count++] = memory;
}

static void append(gb_strings *list, const char *text)
{
    const char **items = keep(gb_alloc(list->count + 1, sizeof *items));
    for (size_t i = 0; i < list->count; i++)
        items[i] = list->items[i];
    items[list->count++] = text;
    list->items = items;
}

static gb_status set_option(const gb_option *option, const char *text, gb_error *err)
{
    if (option->on)
        return parse_switch(text, option->on, err);
    if (option->check)
        GB_TRY(option->check(text, err));
    if (option->text)
        *option->text = text;
    else if (option->texts)
        append(option->texts, text);
    else
        return set_number(option, text, err);
    return GB_OK;
}

static char *variable_of(const gb_option *option)
{
    char *variable = gb_format("GRADBUS_%s", option->name);
    for (char *letter = variable; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    return variable;
}

bool gb_switch_is_on(const char *name)
{
    GB_AUTO(gb_free) char *variable = variable_of(&(gb_option){name});
    const char *text = getenv(variable);
    bool on = false;
    gb_error ignored;
    return text && parse_switch(text, &on, &ignored) == GB_OK && on;
}

static const char *separator_of(const gb_option *option)
{
    return !option->texts ? "" : option->has_urls ? "," : ":";
}

static void export_flag(const gb_option *option, const char *text)
{
    GB_AUTO(gb_free) char *variable = variable_of(option);
    const bool repeated = option->texts && option->texts->count > 1;
    GB_AUTO(gb_free)
    char *value = repeated ? gb_format("%s%s%s", getenv(variable), separator_of(option), text)
                           : gb_strdup(text);
    setenv(variable, value, true);
}

static void read_environment(const gb_command *command, gb_option *option)
{
    GB_AUTO(gb_free) char *variable = variable_of(option);
    const char *text = getenv(variable);
    if (!text || !*text)
        return;
    option->source = GB_FROM_ENVIRONMENT;
    gb_error err;
    for (char *rest = keep(gb_strdup(text)); rest;)
        if (set_option(option, strsep(&rest, separator_of(option)), &err) != GB_OK)
            gb_usage_error(command, "%s: %s", variable, err.text);
}

/* Negative numbers, and lists such as -1,2,3, are arguments. */
static bool is_option(const char *word)
{
    GB_AUTO(gb_free) char *first = gb_format("%.*s", (int)strcspn(word, ","), word);
    gb_number number;
    gb_error err;
    return word[0] == '-' && word[1] &&
           gb_number_parse(first, &number, &err) == GB_INVALID_ARGUMENT;
}

/* The first option whose name starts like the word, whatever its dashes and underscores, or else
 * one of which the word is a typo. */
static const gb_option *option_like(const gb_command *command, const char *word)
{
    const char *start = word + strspn(word, "-");
    GB_AUTO(gb_free) char *name = gb_format("%.*s", (int)strcspn(start, "="), start);
    for (char *underscore; (underscore = strchr(name, '_'));)
        *underscore = '-';
    const gb_option *option;
    EACH_OPTION (option, command) {
        const size_t shared = GB_MIN(strlen(name), strlen(option->name));
        if (shared > 1 && strncasecmp(name, option->name, shared) == 0)
            return option;
    }
    for (int typos = 1; typos <= 2; typos++)
        EACH_OPTION (option, command)
            if (gb_text_typos(option->name, name) == typos)
                return option;
    return NULL;
}

/* `word` is "-x", "--name" or "--name=value". */
static gb_option *find_option(const gb_command *command, const char *word)
{
    const size_t size = strcspn(word + 2, "=");
    gb_option *option;
    EACH_OPTION (option, command) {
        if (word[1] == '-' ? strlen(option->name) == size && !strncmp(word + 2, option->name, size)
                           : word[1] == option->letter && !word[2])
            return option;
    }
    const gb_option *like = option_like(command, word);
    if (like)
        gb_usage_error(command, "unknown option '%s'; there is --%s", word, like->name);
    gb_usage_error(command, "unknown option '%s'", word);
}

static void answer_questions(const gb_command *command, int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            print_help(command);
        else if (strcmp(argv[i], "--help=json") == 0)
            print_flags(command);
        else if (strcmp(argv[i], "--version") == 0)
            puts("gradbus " GB_VERSION);
        else
            continue;
        exit(GB_EXIT_DONE);
    }
}

static gb_strings read_flags(const gb_command *command, int argc, char **argv)
{
    gb_strings arguments = {keep(gb_alloc((size_t)argc, sizeof *argv)), 0};
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        if (options_ended || !is_option(argv[i])) {
            arguments.items[arguments.count++] = argv[i];
            continue;
        }
        options_ended = strcmp(argv[i], "--") == 0;
        if (options_ended)
            continue;
        gb_option *option = find_option(command, argv[i]);
        const char *equals = strchr(argv[i], '=');
        const char *text = equals ? equals + 1 : option->on ? "true" : argv[++i];
        /* An unset shell variable leaves an empty value, or the next flag in its place. */
        if (!text || !*text || (!equals && strncmp(text, "--", 2) == 0))
            gb_usage_error(command, "--%s needs a value", option->name);
        gb_error err;
        if (set_option(option, text, &err) != GB_OK)
            gb_usage_error(command, "--%s: %s", option->name, err.text);
        option->source = GB_FROM_FLAG;
        if (option->exported)
            export_flag(option, text);
    }
    return arguments;
}

gb_strings gb_options_parse(const gb_command *command, int argc, char **argv)
{
    answer_questions(command, argc, argv);
    const gb_strings arguments = read_flags(command, argc, argv);
    gb_option *option;
    EACH_OPTION (option, command) {
        if (option->source == GB_FROM_DEFAULT)
            read_environment(command, option);
        if (option->source == GB_FROM_DEFAULT && option->required)
            gb_usage_error(command, "--%s is required", option->name);
    }
    if (arguments.count < command->least_arguments)
        gb_usage_error(command, "expected %s", command->synopsis);
    if (arguments.count > command->most_arguments)
        gb_usage_error(command, "unexpected argument '%s'",
                       arguments.items[command->most_arguments]);
    return arguments;
}

gb_option_source gb_option_source_of(const gb_command *command, const char *name)
{
    const gb_option *option;
    EACH_OPTION (option, command) {
        if (strcmp(option->name, name) == 0)
            return option->source;
    }
    return GB_FROM_DEFAULT;
}
