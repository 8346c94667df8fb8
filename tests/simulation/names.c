#include "tests/simulation/names.h"

#include "tests/simulation/ledger.h"
#include "tests/simulation/system/kernel.h"

#include <stdio.h>

typedef struct {
    char text[24];
    bool created, dropping, dropped; /* the first and the last once that is acknowledged */
} name;

static name names[8];
static int name_count;

static gb_status create(gb_client *client, gb_error *err)
{
    name *fresh = &names[name_count++];
    snprintf(fresh->text, sizeof fresh->text, "name-%d", name_count);
    trace(here->name, "creates %s", fresh->text);
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_TRY(gb_matrix_create(client, fresh->text, &(gb_shape){GB_INT32, chance(50), 1, 64}, false,
                            &matrix, err));
    count("changes", "an object created");
    fresh->created = true;
    return GB_OK;
}

static gb_status drop(gb_client *client, name *old, gb_error *err)
{
    trace(here->name, "drops %s", old->text);
    old->dropping = true;
    GB_TRY(gb_drop(client, old->text, err));
    count("changes", "an object dropped");
    old->dropped = true;
    return GB_OK;
}

static gb_status look_up(gb_client *client, const name *known, gb_error *err)
{
    const name before = *known;
    const gb_status status =
        gb_client_read(client, gb_request_named("lookup", known->text), NULL, err);
    if (status == GB_OK && before.dropped)
        violation("lost or stale", "%s found %s, which was dropped", here->name, known->text);
    if (status == GB_NOT_FOUND && before.created && !known->dropping)
        violation("lost or stale", "%s did not find %s", here->name, known->text);
    return status == GB_NOT_FOUND ? GB_OK : status;
}

gb_status names_exercise(gb_client *client, gb_error *err)
{
    if (name_count == 0 || (name_count < (int)GB_COUNT(names) && chance(30)))
        return create(client, err);
    name *any = &names[random_in(0, name_count - 1)];
    return any->created && !any->dropping && chance(30) ? drop(client, any, err)
                                                        : look_up(client, any, err);
}

gb_status names_check_all(gb_client *client, gb_error *err)
{
    for (int i = 0; i < name_count; i++)
        GB_TRY(look_up(client, &names[i], err));
    return GB_OK;
}
