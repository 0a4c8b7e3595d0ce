/* For the assembler. hook.h checks each against arena.h. */
#define CONFIG_ARENA 8
#define CONFIG_MODE 16
#define CONFIG_QUICK_CLOCKS 20
#define CONFIG_SLOT_MASK 28
#define CONFIG_GATE 48
#define CONFIG_SIZE 144
#define HAS_FSGSBASE 64
#define ARENA_WHO 192
#define ARENA_HINTS 131264
#define ARENA_COUNTERS 327872
#define WHO_SIZE 32
#define WHO_SPACE 20
#define WHO_SOLE 22
#define SLOT_COUNTERS 56
