/* swapcontext makes a system call, so it is used only to get onto a new stack. glibc's checked
 * longjmp would refuse to go to another one. */
#undef _FORTIFY_SOURCE /* NOLINT(clang-diagnostic-reserved-macro-identifier) */

#include "tests/simulation/system/coroutine.h"

#include "common/base/list.h"
#include "common/base/memory.h"
#include "common/base/pace.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 3 << 19, GUARD_BYTES = 64 << 10, BELOW_FRAME_BYTES = 512 };

typedef enum { YIELDS, MARKS, REWINDS } reason;

typedef struct {
    jmp_buf registers;
    char *lowest; /* of the stack in use */
} place;

struct coroutine {
    char *stack;
    void (*run)(void);
    bool started, rewound;
    reason left_for;
    place at, mark;
    char *marked_stack;
};

static coroutine *running;
static jmp_buf outside;
static gb_list spare_stacks;

static char *take_stack(void)
{
    if (spare_stacks.count)
        return gb_list_remove_at(&spare_stacks, spare_stacks.count - 1);
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    mprotect(gb_allocated(stack == MAP_FAILED ? NULL : stack), GUARD_BYTES, PROT_NONE);
    return stack;
}

coroutine *coroutine_new(void (*run)(void))
{
    coroutine *routine = gb_alloc(1, sizeof *routine);
    routine->stack = take_stack();
    routine->run = run;
    return routine;
}

void coroutine_destroy(coroutine *routine)
{
    gb_list_append(&spare_stacks, routine->stack);
    free(routine->marked_stack);
    free(routine);
}

static void begin(void)
{
    running->run();
    abort();
}

static _Noreturn void start(coroutine *routine)
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = routine->stack, .ss_size = STACK_BYTES};
    makecontext(&context, begin, 0);
    routine->started = true;
    setcontext(&context);
    abort();
}

static __attribute__((noinline)) void enter(void)
{
    if (_setjmp(outside) != 0)
        return;
    if (!running->started)
        start(running);
    _longjmp(running->at.registers, 1);
}

static __attribute__((noinline)) void leave(reason why)
{
    running->left_for = why;
    running->at.lowest = (char *)__builtin_frame_address(0) - BELOW_FRAME_BYTES;
    if (_setjmp(running->at.registers) == 0)
        _longjmp(outside, 1);
}

/* A stack can only be copied from another one. */
static void mark_or_rewind(coroutine *routine)
{
    routine->rewound = routine->left_for == REWINDS;
    if (!routine->rewound)
        routine->mark = routine->at;
    routine->at = routine->mark;
    const size_t used = (size_t)(routine->stack + STACK_BYTES - routine->mark.lowest);
    if (routine->rewound) {
        memcpy(routine->mark.lowest, routine->marked_stack, used);
    } else {
        routine->marked_stack = gb_resize(routine->marked_stack, used, 1);
        memcpy(routine->marked_stack, routine->mark.lowest, used);
    }
}

void coroutine_resume(coroutine *routine)
{
    running = routine;
    for (enter(); routine->left_for != YIELDS; enter())
        mark_or_rewind(routine);
    running = NULL;
}

void coroutine_yield(void)
{
    gb_pacer *pacer = gb_pace_with(NULL); /* each real thread has its own */
    leave(YIELDS);
    gb_pace_with(pacer);
}

bool coroutine_mark(void)
{
    leave(MARKS);
    return !running->rewound;
}

void coroutine_rewind(void)
{
    leave(REWINDS);
    abort();
}
