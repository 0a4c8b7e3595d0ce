/* Answer the hook's questions about return addresses, and turn its trees into stacks of frames. */
#include "tracer.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region *served;

static void answer(const struct region *region, struct rule *shared) {
    struct rule rule = {.key = shared->key, .pid = shared->pid ?: (u32)region->pid, .flags = LOST, .frame = FRAME_LOST};
    u32 size;
    if (rule.key & IS_PAGE) {
        rule.flags = is_readable(rule.pid, rule.key & ~IS_PAGE) ? 0 : LOST;
    } else {
        char *reply = ask(&size, "rule %u %llu", rule.pid, (unsigned long long)rule.key);
        if (reply && size == sizeof rule - offsetof(struct rule, code)) memcpy(&rule.code, reply, size);
        free(reply);
    }
    memcpy(&shared->code, &rule.code, sizeof rule - offsetof(struct rule, code));
    STORE(shared->state, ANSWERED);
    region->arena->answers++;
}

/* The hook cannot wake us, so we poll: quickly while questions keep coming. */
static void *serve(void *unused) {
    for (int idle = 0;; usleep(idle++ < 200 ? 20 : 300)) {
        pthread_mutex_lock(&lock);
        for (struct region *region = served; region; region = region->next_served) {
            struct arena *arena = region->arena;
            u32 used = LOAD(arena->rules_used);
            for (u32 i = region->rules_answered + 1; i <= used && i < RULES && arena->magic == MAGIC; i++) {
                if (LOAD(arena->rules[i].state) == ASKED) answer(region, &arena->rules[i]), idle = 0;
                if (arena->rules[i].state == ANSWERED && i == region->rules_answered + 1) region->rules_answered = i;
            }
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

void start_serving(void) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, NULL);
    if (error) give_up("fork", error);
}

void serve_region(struct region *region, bool wanted) {
    pthread_mutex_lock(&lock);
    struct region **link = &served;
    while (*link && *link != region) link = &(*link)->next_served;
    if (wanted || *link) *link = wanted ? region : region->next_served;
    region->arena->listening = wanted;
    pthread_mutex_unlock(&lock);
}

/* Outermost first. With no node, there was no room to record the stack. */
int frames_of(const struct arena *arena, u32 node, u32 frames[MAX_DEPTH + 1]) {
    int count = 0;
    for (; node && node < ENTRIES && count <= MAX_DEPTH; node = arena->entries[node].stack)
        frames[count++] = arena->entries[node].clock;
    if (!count) frames[count++] = FRAME_LOST;
    return count;
}

/* A number for the report, by which Python can find these frames. */
u32 report_stack(const struct arena *arena, u32 node) {
    static u32 reported;
    u32 frames[MAX_DEPTH + 1] = {node};
    char text[11 * COUNT(frames) + 1], *end = text;
    int count = options.mode & MODE_STACK ? frames_of(arena, node, frames) : 1;
    for (int i = 0; i < count; i++) end += sprintf(end, " %u", frames[i]);
    tell("stack %u%s", ++reported, text);
    return reported;
}

/* As the log shows it. */
const char *frame_text(u32 frame) {
    static char *texts[1 << 20];
    u32 size;
    if (frame >= COUNT(texts)) frame = FRAME_LOST;
    if (!texts[frame] && (texts[frame] = ask(&size, "frame %u", frame)) && size > MAX_FRAME_TEXT)
        texts[frame][MAX_FRAME_TEXT] = 0;
    return texts[frame] ?: "";
}
