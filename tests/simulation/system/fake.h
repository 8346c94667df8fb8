/* The linker sends the calls of each function that meson.build lists as faked to the simulator. */
#pragma once

/* Begins the definition of the stand-in, whose type the compiler checks against the real one's. */
#define FAKE(result, name, ...)                                                                    \
    __typeof__(name) fake_##name __asm__("__wrap_" #name);                                         \
    result fake_##name(__VA_ARGS__)

/* Declares `real_NAME`. */
#define REAL(name) __typeof__(name) real_##name __asm__("__real_" #name)
