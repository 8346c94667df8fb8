/* Functions with stacks of their own, between which one real thread switches. */
#pragma once

#include <stdbool.h>

typedef struct coroutine coroutine;

/* `run` must not return. */
coroutine *coroutine_new(void (*run)(void));
/* Not while it runs. Nothing on its stack is cleaned up. */
void coroutine_destroy(coroutine *routine);

/* Runs it until it yields. Not from another coroutine. */
void coroutine_resume(coroutine *routine);
void coroutine_yield(void);

/* Returns true at first, and returns once more, with false and the stack as it was, when the
 * coroutine rewinds. The heap is not put back. */
bool coroutine_mark(void);
_Noreturn void coroutine_rewind(void);
