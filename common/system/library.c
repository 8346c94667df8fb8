#include "common/system/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static bool load(const gb_library *library)
{
    void *handle = dlopen(library->file, RTLD_LAZY | RTLD_LOCAL);
    if (!handle)
        return false;
    for (size_t i = 0; i < library->count; i++) {
        void *function = dlsym(handle, library->symbols[i].name);
        if (!function)
            return false;
        memcpy(library->symbols[i].pointer, &function, sizeof function);
    }
    if (library->set_up)
        library->set_up();
    return true;
}

gb_status gb_library_load(gb_library *library, const char *input, gb_error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const bool loaded = library->loaded = library->loaded || load(library);
    pthread_mutex_unlock(&lock);
    return loaded ? GB_OK
                  : gb_fail(err, GB_UNSUPPORTED, "reading %s needs %s (%s on Debian): %s", input,
                            library->file, library->package, dlerror());
}
