/* Writes Prometheus's text format. Names are given without their prefix, `gradbus_`. */
#pragma once

#include <stdio.h>

typedef struct {
    FILE *out;
    const char *family; /* that samples now belong to */
} gb_exposition;

typedef enum { GB_COUNTER, GB_GAUGE, GB_HISTOGRAM } gb_family_type;

/* Names and values in turn. Values may be any UTF-8. */
#define GB_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

void gb_expose_family(gb_exposition *text, gb_family_type type, const char *name, const char *help);

/* `labels` may be NULL. */
void gb_expose_sample(gb_exposition *text, const char *const *labels, double value);

/* A sample of a histogram: `suffix` is "_bucket", "_sum" or "_count". */
void gb_expose_part(gb_exposition *text, const char *suffix, const char *const *labels,
                    double value);

/* A family of one sample. */
void gb_expose(gb_exposition *text, gb_family_type type, const char *name, const char *help,
               double value);
