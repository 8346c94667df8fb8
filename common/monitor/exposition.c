#include "common/monitor/exposition.h"

#include <math.h>

void gb_expose_family(gb_exposition *text, gb_family_type type, const char *name, const char *help)
{
    static const char *const types[] = {"counter", "gauge", "histogram"};
    text->family = name;
    fprintf(text->out, "# HELP gradbus_%s %s\n# TYPE gradbus_%s %s\n", name, help, name,
            types[type]);
}

static void print_escaped(const char *value, FILE *out)
{
    for (; *value; value++) {
        if (*value == '"' || *value == '\\' || *value == '\n')
            putc('\\', out);
        putc(*value == '\n' ? 'n' : *value, out);
    }
}

void gb_expose_part(gb_exposition *text, const char *suffix, const char *const *labels,
                    double value)
{
    FILE *out = text->out;
    fprintf(out, "gradbus_%s%s", text->family, suffix);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        fprintf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        print_escaped(labels[i + 1], out);
        fputs(labels[i + 2] ? "\"" : "\"}", out);
    }
    if (isfinite(value))
        fprintf(out, " %.17g\n", value);
    else
        fputs(isnan(value) ? " NaN\n" : value > 0 ? " +Inf\n" : " -Inf\n", out);
}

void gb_expose_sample(gb_exposition *text, const char *const *labels, double value)
{
    gb_expose_part(text, "", labels, value);
}

void gb_expose(gb_exposition *text, gb_family_type type, const char *name, const char *help,
               double value)
{
    gb_expose_family(text, type, name, help);
    gb_expose_sample(text, NULL, value);
}
