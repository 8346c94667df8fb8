/* What the libFuzzer targets share. seeds.py writes inputs in the same forms. */
#pragma once

#include "protocol/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Marks that divide an input, since mutations would spoil lengths. */
#define FUZZ_NEXT_PART "\xF0gb\n"
#define FUZZ_NEXT_FRAME "\xF1gb\n"

/* Takes all up to the next mark off `rest`, whose data is NULL after the last piece. */
gb_bytes fuzz_split(gb_bytes *rest, const char *mark);

/* A directory of this process, emptied for each input. */
const char *fuzz_begin(void);

/* Writes a file there. The caller frees its path. */
char *fuzz_file(const char *name, gb_bytes content);

/* Writes a file for each part of the input: a line with the name, then the content. */
void fuzz_files(gb_bytes input);

/* Reads every byte, for the sanitizers to see. */
void fuzz_touch(const void *data, size_t size);
