/* No call here is large enough to be long, so in some runs chance decides which ones pause. */
#include "common/base/pace.h"
#include "services/shard/shard.h"
#include "tests/simulation/run.h"
#include "tests/simulation/system/fake.h"

#include <unistd.h>

REAL(shard_is_long);

static bool has_pauses(void)
{
    static enum { UNDECIDED, NO, YES } choice;
    if (choice == UNDECIDED)
        choice = chance(50) ? YES : NO;
    return choice == YES;
}

FAKE(bool, shard_is_long, void *state, const gb_call *call)
{
    return real_shard_is_long(state, call) || (has_pauses() && chance(25));
}

FAKE(void, gb_pace, size_t work)
{
    (void)work;
    gb_pacer *pacer = gb_pace_with(NULL);
    gb_pace_with(pacer);
    if (!pacer || !has_pauses() || !chance(25))
        return;
    count("changes", "a call paused");
    for (int64_t slices = random_scale(1, 100); slices > 0; slices--) {
        usleep((useconds_t)random_scale(10, 2 * MS));
        pacer->pause(pacer);
    }
}
