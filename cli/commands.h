/* The subcommands. Each takes its own name as argv[0], and returns the exit code. */
#pragma once

typedef int cli_command(int argc, char **argv);

cli_command cli_train, cli_attach, cli_cancel, cli_eval, cli_predict, cli_recommend, cli_similar,
    cli_serve, cli_convert;
cli_command cli_up, cli_down, cli_status, cli_watch, cli_readmit, cli_reshard, cli_keygen;
cli_command cli_checkpoint, cli_restore;
cli_command cli_export, cli_import;
cli_command cli_ls, cli_create, cli_drop, cli_rename, cli_psf, cli_call;
