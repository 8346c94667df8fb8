#include "tests/simulation/workload.h"

#include "tests/simulation/cluster.h"
#include "tests/simulation/names.h"
#include "tests/simulation/objects.h"

#include <stdio.h>

/* Longer than all the faults of a run, and than the longest pause between a link's tries. */
#define PATIENCE (90 * SECONDS)

enum { MOST_OBJECTS = 3, LONGEST_PIPELINE = 4 };

typedef struct {
    machine *host;
    gb_client *client;
    handle handles[MOST_OBJECTS];
    sim_time timeout, pause;
    int percent_changes, percent_relayed;
    bool waives, started, ended;
    sim_time call_began;
} user;

static workload_options options;
static object objects[MOST_OBJECTS];
static int object_count;
static user users[MOST_CLIENTS];
static int user_count;
static machine *tester;
static bool stopping, uses_names, waived_were_lost;
static sim_time hurry_until, longest_call = FOREVER, limited_since;
static const char *limit_promise;

/* Whether the call succeeded. A failure must be one that the client was told to expect. */
static bool judge(const user *self, gb_status status, const gb_error *err)
{
    const sim_time took = sim_now - GB_MAX(self->call_began, limited_since);
    if (took > longest_call)
        violation(limit_promise, "a call of %s took %.3f s", here->name, (double)took / SECONDS);
    if (status == GB_OK)
        return true;
    trace(here->name, "gets %s: %s", gb_status_name(status), err->text);
    count("failed calls", gb_status_name(status));
    const bool went_back = status == GB_DATA_LOST || status == GB_SESSION_EXPIRED;
    if (status == GB_TIMEOUT && self->timeout == PATIENCE)
        violation("stuck", "%s: %s", here->name, err->text);
    if (status != GB_TIMEOUT && !(went_back && self->waives && waived_were_lost))
        violation("refused", "%s got %s: %s", here->name, gb_status_name(status), err->text);
    return false;
}

static void connect_and_open(user *self)
{
    gb_error err;
    const double seconds = (double)self->timeout / SECONDS;
    self->call_began = sim_now;
    while (!judge(self, gb_connect(cluster_endpoints(), seconds, &self->client, &err), &err))
        continue;
    for (int i = 0; i < object_count; i++) {
        self->handles[i] = (handle){&objects[i], self->client};
        while (!judge(self, handle_open(&self->handles[i], &err), &err))
            continue;
    }
}

static void disconnect(user *self)
{
    for (int i = 0; i < object_count; i++)
        handle_close(&self->handles[i]);
    gb_client_destroy(&self->client);
}

static unsigned some_items(void)
{
    const unsigned one = 1U << random_in(0, ITEMS - 1);
    return chance(25) ? one : one | (random_bits() & EVERY_ITEM);
}

static route some_route(const user *self, const handle *hold, bool changes)
{
    const route wanted = chance(self->percent_relayed) ? (chance(50) ? RELAYED : FUNCTION)
                                                       : (chance(70) ? DIRECT : PIPELINED);
    return route_for(hold->target->kind, wanted, changes);
}

static void check(const handle *hold, reading read, const sample *found)
{
    for (int item = 0; item < ITEMS; item++)
        if (found->items >> item & 1)
            ledger_check(&hold->target->book, read, item, found->lanes[item]);
}

static bool read_some(user *self, handle *hold, sample *found)
{
    const route way = some_route(self, hold, false);
    const reading read = {here->name, next_moment(), self->waives};
    trace(here->name, "reads items %03x of %s", found->items, hold->target->book.name);
    gb_error err;
    if (!judge(self, handle_read(hold, way, found, &err), &err))
        return false;
    trace(here->name, "has read");
    count("reads", way == DIRECT ? "direct" : "through the merger");
    check(hold, read, found);
    return true;
}

/* False if the object is full. */
static bool change_some(user *self, handle *hold)
{
    ledger *book = &hold->target->book;
    const route way = some_route(self, hold, true);
    const reading read = {here->name, next_moment(), self->waives};
    change *made[LONGEST_PIPELINE];
    int begun = 0;
    sample found = {0};
    gb_error err;
    bool succeeded = true;
    for (int64_t left = way == PIPELINED ? random_in(2, LONGEST_PIPELINE) : 1; left > 0; left--) {
        const unsigned items = way == FUNCTION ? EVERY_ITEM : some_items();
        if ((made[begun] = ledger_begin(book, here->name, items, self->waives)))
            succeeded &= judge(self, handle_change(hold, way, made[begun++], &found, &err), &err);
    }
    if (way == PIPELINED)
        succeeded &= judge(self, handle_wait(hold, &err), &err);
    for (int i = 0; i < begun; i++)
        ledger_end(book, made[i], succeeded);
    check(hold, read, &found);
    return begun > 0;
}

static void make_call(user *self)
{
    handle *hold = &self->handles[random_in(0, object_count - 1)];
    const bool changes = chance(self->percent_changes);
    gb_error err;
    self->call_began = sim_now;
    if (uses_names && !self->waives && chance(10))
        judge(self, names_exercise(self->client, &err), &err);
    else if (!changes || !change_some(self, hold))
        read_some(self, hold, &(sample){some_items()});
}

static bool is_hurried(void *unused)
{
    (void)unused;
    return sim_now < hurry_until;
}

static void think(const user *self)
{
    if (chance(30))
        sleep_for(random_in(0, MS));
    else if (wait_until(is_hurried, NULL, random_in(0, 2 * self->pause)))
        sleep_for(random_in(0, self->pause / 3));
}

static void use_cluster(void *argument)
{
    user *self = argument;
    /* Now and then two clients race to create the objects. */
    for (const bool races = self == users || chance(10); !races && !users[0].started;)
        sleep_for(100 * MS);
    connect_and_open(self);
    if (self->waives)
        gb_client_waive_sync(self->client);
    self->started = true;
    wake(tester);
    while (!stopping) {
        make_call(self);
        think(self);
    }
    disconnect(self);
    self->ended = true;
    wake(tester);
}

static void choose_objects(void)
{
    const int kinds = options.direct_only ? TABLE + 1 : KINDS;
    const int64_t first = random_in(0, kinds - 1), stride = random_in(1, kinds - 1);
    object_count = (int)random_in(1, MOST_OBJECTS);
    for (int i = 0; i < object_count; i++) /* either number of kinds is prime */
        object_init(&objects[i], (first + i * stride) % kinds);
    uses_names = !options.direct_only && chance(40);
}

void workload_start(workload_options wanted)
{
    options = wanted;
    tester = here;
    choose_objects();
    user_count = (int)random_in(2, MOST_CLIENTS);
    for (int i = 0; i < user_count; i++) {
        char name[sizeof here->name];
        snprintf(name, sizeof name, "client%c", 'A' + i);
        const bool only_reads = i == READER && chance(80);
        users[i] = (user){
            machine_new(name),
            .timeout =
                options.patient || chance(60) ? PATIENCE : random_scale(200 * MS, 4 * SECONDS),
            .pause = random_in(100 * MS, 150 * MS * user_count),
            .percent_changes = only_reads ? 0 : 65,
            .percent_relayed = options.direct_only || chance(60) ? 0 : 40,
            .waives = options.may_waive && chance(25),
        };
        process_start(users[i].host, use_cluster, &users[i]);
    }
}

static bool has_started(void *argument)
{
    return ((user *)argument)->started;
}

static bool has_ended(void *argument)
{
    return ((user *)argument)->ended;
}

static void await_all(condition *holds)
{
    for (int i = 0; i < user_count; i++)
        if (!wait_until(holds, &users[i], 2 * PATIENCE))
            violation("stuck", "%s never gets any further", users[i].host->name);
}

void workload_await_start(void)
{
    await_all(has_started);
}

machine *workload_machine(int index)
{
    return index < user_count ? users[index].host : NULL;
}

void workload_hurry(sim_time duration)
{
    hurry_until = sim_now + duration;
    for (int i = 0; i < user_count; i++)
        wake(users[i].host);
}

void workload_limit_calls(sim_time longest, const char *promise)
{
    longest_call = longest;
    limited_since = sim_now;
    limit_promise = promise;
}

void workload_excuse_waived(void)
{
    waived_were_lost = true;
    for (int i = 0; i < object_count; i++)
        ledger_excuse_waived(&objects[i].book);
}

void workload_stop(void)
{
    stopping = true;
    await_all(has_ended);
    longest_call = FOREVER;
}

static void audit_object(user *auditor, int index)
{
    static sample first[MOST_OBJECTS];
    handle *hold = &auditor->handles[index];
    sample found = {EVERY_ITEM};
    read_some(auditor, hold, &found);
    if (!first[index].items)
        first[index] = found;
    for (int i = 0; i < ITEMS * LANES; i++)
        if (found.lanes[i / LANES][i % LANES] != first[index].lanes[i / LANES][i % LANES])
            violation("diverged", "copies differ in item %d of %s", i / LANES,
                      hold->target->book.name);
    uint64_t steps;
    gb_error err;
    if (hold->table && judge(auditor, handle_count_steps(hold, &steps, &err), &err))
        ledger_check_count(&hold->target->book, steps);
}

void workload_audit(void)
{
    static user auditor = {.timeout = PATIENCE};
    gb_error err;
    if (!auditor.client)
        connect_and_open(&auditor);
    for (int i = 0; i < object_count; i++)
        audit_object(&auditor, i);
    judge(&auditor, names_check_all(auditor.client, &err), &err);
}
