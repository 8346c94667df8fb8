#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* Like malloc, for memory that is read at random: a large block asks for huge pages. */
void *gb_malloc_huge(size_t bytes);

/* A write to a huge page that a forked child shares splits it for good, and random access to the
 * state is then much slower. This joins the pages again wherever the process asked for huge ones,
 * until it is done or `stop` is set. It does nothing before Linux 6.1. */
void gb_rejoin_huge_pages(const atomic_bool *stop);
