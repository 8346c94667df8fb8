#include "services/worker/work_dirs.h"

#include "common/system/file.h"
#include "protocol/reader.h"
#include "trainers/job_folder.h"

#include <unistd.h>

const char *work_dirs_find_writable(gb_strings directories)
{
    const char *temporary[] = {gb_lasting_temporary_directory(), "/tmp"};
    if (!directories.count)
        directories = (gb_strings){temporary, GB_COUNT(temporary)};
    for (size_t i = 0; i < directories.count; i++)
        if (access(directories.items[i], W_OK | X_OK) == 0)
            return directories.items[i];
    return NULL;
}

gb_status work_dirs_open_folder(gb_strings directories, gb_node settings, job_files **files,
                                gb_error *err)
{
    for (size_t i = 0; i < directories.count; i++)
        if (gb_is_job_folder_path(directories.items[i]) &&
            gb_field_is_str(settings, "scratch", directories.items[i]))
            return job_files_in_folder(directories.items[i], files, err);
    return gb_fail(err, GB_PERMISSION_DENIED,
                   "the job has no files on the shards, and its folder is not this worker's");
}
