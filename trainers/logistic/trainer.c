#include "trainers/click/trainer.h"
#include "trainers/stream/stream.h"

const trainer logistic_trainer = {
    .name = "logistic",
    .summary = "Logistic regression on sparse features or raw click logs." CLICK_INPUTS,
    .describe = click_describe,
    .stream = stream_run,
    CLICK_TRAINER,
};
