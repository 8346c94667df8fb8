#include "trainers/registry.h"

#include "formats/tensors/safetensors.h"
#include "formats/vectors/vectors_format.h"
#include "trainers/kinds.h"

#include <sys/stat.h>

#define DECLARE(name) extern const trainer name##_trainer;
#define ADDRESS(name) &name##_trainer,

EACH_KIND(DECLARE)
const trainer *const trainers[] = {EACH_KIND(ADDRESS) NULL};

const trainer *trainer_named(const char *name)
{
    const trainer *const *each = trainers;
    while (*each && strcmp((*each)->name, name) != 0)
        each++;
    return *each;
}

/* A pipe can be read only once, so only a file is looked into. */
bool model_holds_tensors(const char *path)
{
    char head[16];
    struct stat info;
    FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    const size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return gb_safetensors_recognise(head, size);
}

gb_status trainer_of_model(const char *path, const trainer **kind, gb_error *err)
{
    GB_TRY(gb_input_check(&path, 1, err));
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    const char *format = GB_VECTORS_FORMAT;
    if (model_holds_tensors(path) || gb_has_extension(path, ".safetensors")) {
        GB_TRY(gb_safetensors_open(path, &file, err));
        gb_reader in = gb_read(gb_safetensors_metadata(file), err);
        format = gb_opt_str(&in, "format", "");
    }
    for (const trainer *const *each = trainers; *each; each++) {
        *kind = *each;
        if ((*kind)->format && strcmp((*kind)->format, format) == 0)
            return file ? gb_safetensors_expect(file, format, (*kind)->version, err) : GB_OK;
    }
    if (strcmp(format, "gradbus.table") == 0)
        return gb_fail(
            err, GB_UNSUPPORTED,
            "%s is an exported table; a model's file comes from the -o of 'gradbus train'", path);
    return gb_fail(err, GB_UNSUPPORTED,
                   "%s holds tensors, but is not a model that this gradbus trains", path);
}
