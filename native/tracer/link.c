/* Lines of text go to the Python side; an answer is a length and that many bytes. */
#include "tracer.h"

#include <pthread.h>
#include <stdarg.h>

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER, asking = PTHREAD_MUTEX_INITIALIZER;

static bool transfer(bool out, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        char *at = (char *)bytes + done;
        ssize_t moved = out ? write(options.link, at, size - done) : read(options.link, at, size - done);
        if (moved > 0) done += moved;
        else if (!moved || errno != EINTR) return must_leave = 1, false;
    }
    return true;
}

static void send_line(const char *format, va_list arguments) {
    char *line;
    int size = vasprintf(&line, format, arguments);
    if (size < 0) return;
    line[size] = '\n';
    pthread_mutex_lock(&writing);
    transfer(true, line, size + 1);
    pthread_mutex_unlock(&writing);
    free(line);
}

void tell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_line(format, arguments);
    va_end(arguments);
}

/* The answer, with a 0 byte after it; NULL if it is empty or the other side has gone. */
void *ask(u32 *size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&asking);
    send_line(format, arguments);
    void *answer = transfer(false, size, sizeof *size) && *size ? allocate(*size + 1) : NULL;
    if (answer && !transfer(false, answer, *size)) free(answer), answer = NULL;
    pthread_mutex_unlock(&asking);
    va_end(arguments);
    return answer;
}

void give_up(const char *what, int detail) {
    tell("failed %s %d", what, detail);
    _exit(1);
}

const char *hex_of(const void *bytes, size_t size, char *text) {
    for (size_t i = 0; i < 2 * size; i++)
        text[i] = "0123456789abcdef"[((const u8 *)bytes)[i / 2] >> (i % 2 ? 0 : 4) & 15];
    text[2 * size] = 0;
    return text;
}

/* NULL if this image cannot be hooked. `index` counts the questions asked. */
const struct plan *plan_for(const u8 *image, size_t size, int *index) {
    static struct known {
        struct known *next;
        struct plan *plan;
        int index;
        size_t size;
        u8 image[];
    } *list;
    struct known *known = list;
    while (known && (known->size != size || memcmp(known->image, image, size))) known = known->next;
    if (!known) {
        char *text = allocate(2 * size + 1);
        u32 ignored;
        known = allocate(sizeof *known + size);
        *known =
            (struct known){list, ask(&ignored, "plan %s", hex_of(image, size, text)), list ? list->index + 1 : 0, size};
        memcpy(known->image, image, size);
        list = known;
        free(text);
    }
    *index = known->index;
    return known->plan;
}

static struct name names[NAME_TABLES][1024];

void load_names(void) {
    u32 size;
    char *text = ask(&size, "names") ?: (_exit(1), NULL);
    for (char *line; (line = strsep(&text, "\n"));) {
        unsigned table, index, wanted, function, start;
        if (sscanf(line, "%u %u %u %u %n", &table, &index, &wanted, &function, &start) != 4) continue;
        if (table < NAME_TABLES && index < COUNT(names[0]))
            names[table][index] = (struct name){line + start, strlen(line + start), wanted, function};
    }
}

const struct name *name_of(int table, u64 index) {
    return table < NAME_TABLES && index < COUNT(names[0]) && names[table][index].text ? &names[table][index] : NULL;
}
