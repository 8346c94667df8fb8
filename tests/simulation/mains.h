/* The `main` of gradbus-merger and of gradbus-shard, which the build renames. */
#pragma once

int merger_main(int argc, char **argv);
int shard_main(int argc, char **argv);
