/* Functions that last until the file $GATE exists. */
#include <fcntl.h>
#include <gradbus/plugin.h>
#include <stdlib.h>
#include <unistd.h>

static void pass_gate(const gb_plugin_block *block)
{
    (void)block;
    const char *gate = getenv("GATE");
    while (gate && access(gate, F_OK) != 0)
        usleep(1000);
}

/* Until then each block is slow, so that the call pauses. It makes the file $BEGUN. */
static void crawl(void)
{
    const char *gate = getenv("GATE"), *begun = getenv("BEGUN");
    if (!gate || !begun || access(gate, F_OK) == 0)
        return;
    close(open(begun, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    usleep(20000);
}

static void crawl_add(const gb_plugin_block *block)
{
    crawl();
    for (size_t i = 0; i < block->count; i++)
        block->rows[0].reals[i] += 1;
}

static void crawl_sum(const gb_plugin_block *block)
{
    crawl();
    for (size_t i = 0; i < block->count; i++)
        block->out.reals[i] = block->rows[0].reals[i];
}

static const gb_plugin_function functions[] = {
    {"pass_gate", 1, GB_PLUGIN_UPDATE, "Waits for a file.", "0", .rows = {"x"}, .written = 1,
     .on_reals = pass_gate, .on_integers = pass_gate},
    {"crawl_add", 1, GB_PLUGIN_UPDATE, "Adds 1.", "0", .rows = {"x"}, .written = 1,
     .on_reals = crawl_add},
    {"crawl_sum", 1, GB_PLUGIN_SUM, "The sum.", "0", .rows = {"x"}, .on_reals = crawl_sum},
};

GB_PLUGIN(functions);
