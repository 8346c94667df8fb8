#include "trainers/predictor.h"

gb_status predictor_run(const predictor *kind, void *model, const scoring *run, gb_error *err)
{
    void *session = NULL;
    gb_status status = kind->open(model, run, &session, err);
    if (status == GB_OK)
        status = kind->predict(session, err);
    if (session)
        kind->close(session);
    return status;
}
