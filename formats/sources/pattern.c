#include "formats/sources/pattern.h"

#include "common/base/memory.h"

#include <fnmatch.h>
#include <string.h>

bool gb_is_pattern(const char *path)
{
    return strpbrk(path, GB_WILDCARDS) != NULL;
}

size_t gb_pattern_base(const char *pattern)
{
    const char *slash = memrchr(pattern, '/', strcspn(pattern, GB_WILDCARDS));
    return slash ? (size_t)(slash - pattern) + 1 : 0;
}

static const char *after_name(const char *path)
{
    path += strcspn(path, "/");
    return path + strspn(path, "/");
}

/* As in Spark, a partition's key may start with an underscore. */
static bool is_hidden(const char *path)
{
    return *path == '.' || (*path == '_' && !memchr(path, '=', strcspn(path, "/")));
}

static bool first_names_match(const char *pattern, const char *path)
{
    GB_AUTO(gb_free) char *wanted = gb_allocated(strndup(pattern, strcspn(pattern, "/")));
    GB_AUTO(gb_free) char *name = gb_allocated(strndup(path, strcspn(path, "/")));
    return (!is_hidden(name) || *wanted == *name) && fnmatch(wanted, name, 0) == 0;
}

gb_path_match gb_pattern_match(const char *pattern, const char *path)
{
    gb_path_match best = GB_MISMATCH;
    for (; *path; path = after_name(path)) {
        const bool any_depth = strncmp(pattern, "**/", 3) == 0;
        if (any_depth) {
            const gb_path_match here = gb_pattern_match(after_name(pattern), path);
            best = GB_MAX(best, here);
        }
        if (any_depth || !*pattern ? is_hidden(path) : !first_names_match(pattern, path))
            return best;
        pattern = any_depth ? pattern : after_name(pattern);
        if (!*pattern && !*after_name(path))
            return GB_MATCH;
    }
    return *pattern ? GB_MAX(best, GB_MAY_MATCH_BELOW) : GB_MATCH;
}

gb_status gb_check_plain_folder(const char *path, gb_error *err)
{
    static const struct {
        const char *folder, *kind;
    } logs[] = {{"_delta_log", "Delta Lake"}, {".hoodie", "Hudi"}};
    for (const char *name = path; *name; name = after_name(name))
        for (size_t i = 0; i < GB_COUNT(logs); i++)
            if (strcspn(name, "/") == strlen(logs[i].folder) &&
                strncmp(name, logs[i].folder, strlen(logs[i].folder)) == 0)
                return gb_fail(err, GB_UNSUPPORTED,
                               "%.*s belongs to a %s table, whose files also hold rows that were "
                               "deleted or replaced; export the table as plain Parquet",
                               (int)((size_t)(name - path) + strlen(logs[i].folder)), path,
                               logs[i].kind);
    return GB_OK;
}
