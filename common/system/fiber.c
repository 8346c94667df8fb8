#include "common/system/fiber.h"

#include "common/base/memory.h"

#include <sys/mman.h>
#include <ucontext.h>

/* AddressSanitizer must hear of each change of stack. */
#if defined(__SANITIZE_ADDRESS__)
#define TELLS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TELLS_SANITIZER
#endif
#endif
#ifdef TELLS_SANITIZER
#include <sanitizer/asan_interface.h>
#define BEFORE_SWITCH(saved, to) __sanitizer_start_switch_fiber(saved, (to)->bottom, (to)->size)
#define AFTER_SWITCH(saved, from)                                                                  \
    __sanitizer_finish_switch_fiber(saved, &(from)->bottom, &(from)->size)
#else
#define BEFORE_SWITCH(saved, to) ((void)(saved), (void)(to))
#define AFTER_SWITCH(saved, from) ((void)(saved), (void)(from))
#endif

/* As much as a thread has, since plugins run on it. Only the pages in use take memory. */
enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 1 << 20 };

typedef struct {
    ucontext_t registers;
    const void *bottom;
    size_t size;
} side;

struct gb_fiber {
    side own, caller;
    char *mapped;
    void (*function)(void *context);
    void *context;
    bool has_returned;
};

static _Thread_local gb_fiber *entering;

static void switch_sides(side *from, side *to)
{
    void *saved = NULL;
    BEFORE_SWITCH(&saved, to);
    swapcontext(&from->registers, &to->registers);
    AFTER_SWITCH(saved, to);
}

static void run_functions(void)
{
    gb_fiber *fiber = entering;
    AFTER_SWITCH(NULL, &fiber->caller);
    for (;; gb_fiber_yield(fiber)) {
        fiber->function(fiber->context);
        fiber->has_returned = true;
    }
}

static void prepare(ucontext_t *registers, void *stack)
{
    getcontext(registers);
    registers->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(registers, run_functions, 0);
}

gb_fiber *gb_fiber_new(void)
{
    char *mapped = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    mprotect(mapped, GUARD_BYTES, PROT_NONE);
    madvise(mapped + GUARD_BYTES, STACK_BYTES, MADV_NOHUGEPAGE);
    gb_fiber *fiber = gb_alloc(1, sizeof *fiber);
    fiber->mapped = mapped;
    fiber->own.bottom = mapped + GUARD_BYTES;
    fiber->own.size = STACK_BYTES;
    prepare(&fiber->own.registers, mapped + GUARD_BYTES);
    return fiber;
}

void gb_fiber_destroy(gb_fiber **fiberp)
{
    if (!*fiberp)
        return;
#ifdef TELLS_SANITIZER
    ASAN_UNPOISON_MEMORY_REGION((*fiberp)->mapped + GUARD_BYTES, STACK_BYTES);
#endif
    munmap((*fiberp)->mapped, GUARD_BYTES + STACK_BYTES);
    gb_free(fiberp);
}

bool gb_fiber_run(gb_fiber *fiber, void (*function)(void *context), void *context)
{
    fiber->function = function;
    fiber->context = context;
    fiber->has_returned = false;
    entering = fiber;
    return gb_fiber_resume(fiber);
}

bool gb_fiber_resume(gb_fiber *fiber)
{
    switch_sides(&fiber->caller, &fiber->own);
    return fiber->has_returned;
}

void gb_fiber_yield(gb_fiber *fiber)
{
    switch_sides(&fiber->own, &fiber->caller);
}
