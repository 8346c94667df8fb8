/* An object's notes: numbers and raw arrays that clients keep with it, such as what a click model
 * needs beside its tables. They go wherever the object goes, checkpoints included. The note
 * `revision` counts the writes, and each write must name it, so two writers notice each other. */
#pragma once

#include "services/merger/state/state.h"

/* The field `notes` of a request, which may be absent. */
gb_status notes_check(gb_node request, gb_error *err);

gb_status op_notes(void *state, gb_call *call, gb_error *err);
gb_status admit_write_notes(void *state, gb_call *call, gb_error *err);
gb_status op_write_notes(void *state, gb_call *call, gb_error *err);
