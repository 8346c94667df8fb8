/* Trains a click model from an input that may never end. The command is the model's only writer, so
 * it learns on its own copy of each round's rows, and needs no worker:
 *
 *     feed      finds each `file`, in a thread of its own
 *     parse     turns its rows into rounds, by the model's `design`
 *     intake    hands them to the other thread
 *     learner   learns a round, and writes it to the `tables`
 *     stream    then stores the `places` behind it, and reports the `rolling` scores */
#pragma once

#include "trainers/stream/options.h"
#include "trainers/trainer.h"

/* Returns once the input has ended or a signal has asked it to stop, which is no failure. The run
 * must have its client, and its output if it has an `output_path`. */
gb_status stream_run(training *run, const stream_options *options, gb_error *err);
