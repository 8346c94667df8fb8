/* How a command describes a file of its input to the workers, and how one of them gets at it. */
#pragma once

#include "trainers/stage.h"

/* A source, and what keeps it readable. It must not move. */
typedef struct {
    gb_source source;
    job_files *files;
    job_file_name copy;
    int fd; /* of a vetted file, or 0 */
} held_source;

/* Has the source read from this job file. */
void held_source_use_copy(held_source *held, job_files *files, const char *name);
void held_source_release(held_source *held);

/* All but where it is, and so no credentials. */
void input_source_describe(const gb_source *source, gb_node map);
/* Adds where a worker may find it. False if its place is secret, or it is no plain file. */
bool input_source_locate(const gb_source *source, gb_node map);
/* Or else the job file that has its bytes. */
void input_source_set_copy(gb_node map, const char *name);

/* In a worker. It is GB_PERMISSION_DENIED, whatever the cause, if the source is not under one of
 * the places that the task may read, or is not the file that the command saw. */
gb_status input_source_open(const stage_task *given, gb_node map, held_source *held, gb_error *err);

/* For --read-from. */
gb_status input_place_check(const char *place, gb_error *err);
