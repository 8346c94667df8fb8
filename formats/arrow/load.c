#include "formats/arrow/load.h"

#include "common/base/memory.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static const gb_arrow_module *loaded;
static gb_error failure;

static void load_from(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    const gb_arrow_module *module = library ? dlsym(library, GB_ARROW_MODULE_SYMBOL) : NULL;
    if (!module)
        gb_error_set(&failure, GB_UNSUPPORTED, "the Arrow module doesn't load: %s", dlerror());
    else if (strcmp(module->version, GB_VERSION) != 0)
        gb_error_set(&failure, GB_UNSUPPORTED, "%s belongs to gradbus %s; install gradbus again",
                     path, module->version);
    else
        loaded = module;
}

static void load(void)
{
    /* From the program's folder: in an installation, in a build, and for the build's tests. */
    static const char *const folders[] = {"../lib/gradbus", "../formats/arrow",
                                          "../../formats/arrow"};
    char self[PATH_MAX] = "";
    const char *home = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? dirname(self) : ".";
    for (size_t i = 0; i < GB_COUNT(folders); i++) {
        GB_AUTO(gb_free) char *path = gb_format("%s/%s/gradbus-arrow.so", home, folders[i]);
        if (access(path, F_OK) == 0) {
            load_from(path);
            return;
        }
    }
    gb_error_set(&failure, GB_UNSUPPORTED,
                 "this gradbus lacks its Arrow module, lib/gradbus/gradbus-arrow.so; in the source "
                 "folder, run scripts/arrow, then meson setup --reconfigure build, and build "
                 "again. With pip, install g++ and then gradbus again");
}

gb_status gb_arrow_load(const gb_arrow_module **module, gb_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *module = loaded;
    if (loaded)
        return GB_OK;
    *err = failure;
    return GB_UNSUPPORTED;
}
