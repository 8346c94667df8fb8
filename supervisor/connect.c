#include "supervisor/connect.h"

#include "common/system/process.h"

/* A cluster that is there may take a while to restart. One that never answered is likely a typo. */
static const double usual_timeout = 60;
static const double first_contact_timeout = 5;

gb_status gb_client_open(const char *merger, double timeout, gb_client **client, gb_error *err)
{
    GB_TRY(gb_client_new(merger, timeout ? timeout : usual_timeout, client, err));
    gb_client_on_wait(*client, gb_check_interrupt, NULL);
    /* A command that starts during a failover must outlast it. */
    const double first = strchr(merger, ',') ? 3 * first_contact_timeout : first_contact_timeout;
    if (gb_client_greet(*client, timeout ? timeout : first, err) == GB_OK)
        return GB_OK;
    if (err->code != GB_TIMEOUT)
        return err->code;
    const gb_error silence = *err;
    return gb_fail(err, GB_TIMEOUT, "%s; %s", silence.text,
                   strstr(silence.text, "is not the primary")
                       ? "--merger must name all the merger's copies"
                       : "start a cluster with 'gradbus up', or name one with --merger");
}
