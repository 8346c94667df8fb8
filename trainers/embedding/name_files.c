#include "trainers/embedding/name_files.h"

#include <string.h>

/* Their number, their counts and their texts. */
gb_status names_save(job_files *files, const char *file, const gb_lexicon *names, gb_error *err)
{
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(files, file, &writer, err));
    GB_TRY(job_writer_add(writer, &(uint64_t){names->count}, sizeof(uint64_t), err));
    GB_TRY(job_writer_add(writer, names->counts, names->count * sizeof *names->counts, err));
    GB_TRY(job_writer_add(writer, names->text, names->text_bytes, err));
    return job_writer_commit(writer, err);
}

gb_status names_load(job_files *files, const char *file, gb_lexicon *names, gb_error *err)
{
    GB_AUTO(gb_free) void *data = NULL;
    size_t size;
    GB_TRY(job_files_get(files, file, &data, &size, err));
    const uint64_t *numbers = data;
    if (size < sizeof *numbers || numbers[0] >= size / sizeof *numbers)
        return job_file_damaged(file, err);
    const char *text = (const char *)(numbers + 1 + numbers[0]), *end = (char *)data + size;
    for (; names->count < numbers[0] && text < end; text += strlen(text) + 1)
        GB_TRY(gb_lexicon_append(names, text, numbers[1 + names->count], err));
    return names->count == numbers[0] && text == end ? GB_OK : job_file_damaged(file, err);
}
