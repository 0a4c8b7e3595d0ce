/* Hide the vDSO from a new program. */
#include "tracer.h"

#include <elf.h>

/* At an exec: turn AT_SYSINFO_EHDR, on the new stack, into AT_IGNORE. */
void hide_vdso(struct task *task) {
    registers r;
    int abi = get_registers(task->tid, &r), lists = 0;
    word width = abi == COMPAT ? 4 : 8, value = 0, ignore = AT_IGNORE;
    task->space->problem = "not-hidden";
    if (abi < 0 || abi == FOREIGN) return;
    for (word at = SP(r) + width; peek(task->tid, at, &value, width); at += lists == 2 && value ? 2 * width : width) {
        if (lists == 2 && value == AT_SYSINFO_EHDR && !poke(task->tid, at, &ignore, width)) return;
        if (!value && ++lists == 3) {
            task->space->problem = NULL;
            return;
        }
    }
}
