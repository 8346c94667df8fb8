/* Gathers the variables of the code under test, so that each simulated process can have its own.
 * The simulator's are left out, and so is the large stack that crash_notes.c keeps for signals. */
SECTIONS {
  .process_globals : {
    process_globals_begin = .;
    EXCLUDE_FILE(*libsimulator.a* *crt*.o *libgcc.a* *san*.a:* *crash_notes.c.o)
      *(.data .data.rel .data.rel.local .bss)
    . = ALIGN(8);
    process_globals_end = .;
  }
} INSERT AFTER .data;
