/* Command lines. One table entry gives a flag its parsing, its help and its environment variable:
 * --data-dir is also GRADBUS_DATA_DIR. A flag wins over the environment. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum { GB_EXIT_DONE = 0, GB_EXIT_FAILED = 1, GB_EXIT_USAGE = 2 };

/* Borrowed from argv or the environment. */
typedef struct {
    const char **items;
    size_t count;
} gb_strings;

typedef enum { GB_FROM_DEFAULT, GB_FROM_ENVIRONMENT, GB_FROM_FLAG } gb_option_source;

/* Set exactly one of the targets. What it holds before parsing is the default, which the help
 * shows unless it is NULL or outside the range. A table ends with an entry that has no name. */
typedef struct {
    const char *name;  /* without the dashes */
    const char *value; /* what the help calls the value; NULL for a switch */
    const char *help;
    bool *on;
    uint64_t *integer;
    uint64_t *bytes; /* takes the suffixes K, M, G and T, as powers of 1024 */
    double *real;
    const char **text;
    gb_strings *texts;  /* may be repeated; the variable separates values with ':' */
    double least, most; /* for numbers; no upper bound if `most` is 0 */
    gb_status (*check)(const char *text, gb_error *err); /* optional, for a text */
    bool has_urls; /* so the variable of its `texts` separates them with ',' */
    char letter;
    bool required;
    bool exported;           /* a flag sets its variable, for the client library and children */
    bool no_default;         /* leaving it out means something other than a value */
    gb_option_source source; /* filled in by parsing */
} gb_option;

enum { GB_OPTION_TABLES = 6 };

typedef struct {
    const char *name;     /* "gradbus train word2vec" */
    const char *synopsis; /* what follows the name in the usage line */
    const char *summary;
    void (*more_help)(void); /* optional: prints to stdout after the options */
    gb_option *options[GB_OPTION_TABLES];
    size_t least_arguments, most_arguments;
} gb_command;

/* Parses argv[1] onwards and returns the arguments that are not options. Negative numbers, "-" and
 * all after "--" are arguments. Exits after --help, --version or wrong usage. */
gb_strings gb_options_parse(const gb_command *command, int argc, char **argv);

gb_option_source gb_option_source_of(const gb_command *command, const char *name);

/* Whether the variable of an exported switch is on. */
bool gb_switch_is_on(const char *name);

_Noreturn void gb_usage_error(const gb_command *command, const char *format, ...) GB_PRINTF(2);
