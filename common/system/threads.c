#include "common/system/threads.h"

#include "common/base/memory.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

typedef struct {
    gb_threads *all;
    unsigned number;
    pthread_t id;
} helper;

struct gb_threads {
    unsigned count, started; /* both with the caller's */
    helper *helpers;
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_done;
    bool closing;

    gb_piece_of_work *work;
    void *context;
    size_t next, pieces, running;
    size_t failed; /* the lowest piece that has, or SIZE_MAX */
    gb_error failure;
};

gb_threads *gb_threads_new(unsigned count)
{
    gb_threads *threads = gb_alloc(1, sizeof *threads);
    threads->count = GB_MAX(count, 1);
    threads->started = 1;
    threads->helpers = gb_alloc(threads->count, sizeof *threads->helpers);
    pthread_mutex_init(&threads->lock, NULL);
    pthread_cond_init(&threads->has_work, NULL);
    pthread_cond_init(&threads->is_done, NULL);
    return threads;
}

void gb_threads_destroy(gb_threads **threadsp)
{
    gb_threads *threads = *threadsp;
    if (!threads)
        return;
    pthread_mutex_lock(&threads->lock);
    threads->closing = true;
    pthread_cond_broadcast(&threads->has_work);
    pthread_mutex_unlock(&threads->lock);
    for (unsigned i = 1; i < threads->started; i++)
        pthread_join(threads->helpers[i].id, NULL);
    pthread_mutex_destroy(&threads->lock);
    pthread_cond_destroy(&threads->has_work);
    pthread_cond_destroy(&threads->is_done);
    free(threads->helpers);
    gb_free(threadsp);
}

unsigned gb_threads_count(const gb_threads *threads)
{
    return threads->count;
}

/* Called with the lock held. */
static void take_pieces(gb_threads *threads, unsigned thread)
{
    while (threads->next < threads->pieces) {
        const size_t piece = threads->next++;
        threads->running++;
        pthread_mutex_unlock(&threads->lock);
        gb_error err;
        const gb_status status = threads->work(threads->context, piece, thread, &err);
        pthread_mutex_lock(&threads->lock);
        threads->running--;
        if (status != GB_OK && piece < threads->failed) {
            threads->failed = piece;
            threads->failure = err;
            threads->failure.code = status;
            threads->next = threads->pieces;
        }
    }
}

static void *help(void *argument)
{
    const helper *self = argument;
    gb_threads *threads = self->all;
    pthread_mutex_lock(&threads->lock);
    while (!threads->closing) {
        take_pieces(threads, self->number);
        if (!threads->running)
            pthread_cond_signal(&threads->is_done);
        pthread_cond_wait(&threads->has_work, &threads->lock);
    }
    pthread_mutex_unlock(&threads->lock);
    return NULL;
}

/* If the system refuses a thread, the others do its share. */
static void start_helpers(gb_threads *threads, size_t wanted)
{
    if (threads->started >= wanted)
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; threads->started < wanted; threads->started++) {
        helper *next = &threads->helpers[threads->started];
        *next = (helper){threads, threads->started};
        if (pthread_create(&next->id, NULL, help, next) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

gb_status gb_threads_run(gb_threads *threads, size_t pieces, gb_piece_of_work *work, void *context,
                         gb_error *err)
{
    start_helpers(threads, GB_MIN(threads->count, pieces));
    pthread_mutex_lock(&threads->lock);
    threads->work = work;
    threads->context = context;
    threads->next = 0;
    threads->pieces = pieces;
    threads->failed = SIZE_MAX;
    if (pieces > 1)
        pthread_cond_broadcast(&threads->has_work);
    take_pieces(threads, 0);
    while (threads->running)
        pthread_cond_wait(&threads->is_done, &threads->lock);
    pthread_mutex_unlock(&threads->lock);
    if (threads->failed == SIZE_MAX)
        return GB_OK;
    *err = threads->failure;
    return err->code;
}
