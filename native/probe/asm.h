#define LABEL(name) .globl name; .hidden name; name:
