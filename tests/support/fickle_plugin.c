/* A plugin for tests/common/test_drift.py, whose result differs from one process to the next. */
#include <gradbus/plugin.h>
#include <unistd.h>

static void add_pid(const gb_plugin_block *block)
{
    for (size_t i = 0; i < block->count; i++)
        block->rows[0].reals[i] += getpid();
}

static const gb_plugin_function functions[] = {
    {"add_pid", 1, GB_PLUGIN_UPDATE, "Adds the process's id.", "0", .rows = {"x"}, .written = 1,
     .on_reals = add_pid},
};

GB_PLUGIN(functions);
