/* A stack of its own for a function, which can leave off and be resumed by the same thread. */
#pragma once

#include <stdbool.h>

typedef struct gb_fiber gb_fiber;

/* NULL if there is no memory for it. */
gb_fiber *gb_fiber_new(void);
/* Its function must have returned. */
void gb_fiber_destroy(gb_fiber **fiberp);

/* Both return when the function yields or returns, and say whether it has returned. The fiber can
 * then run another. */
bool gb_fiber_run(gb_fiber *fiber, void (*function)(void *context), void *context);
bool gb_fiber_resume(gb_fiber *fiber);

/* From within its function. */
void gb_fiber_yield(gb_fiber *fiber);
