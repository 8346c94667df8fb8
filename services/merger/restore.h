/* A restore makes its objects under staged names, and gives all their real names in one step. */
#pragma once

#include "services/merger/merger.h"

gb_handler admit_row_names, op_load_row_names, op_commit_restore, op_abort_restore;
